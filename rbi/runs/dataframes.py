"""The numpy logs as pandas dataframes."""

import os
from pathlib import Path

import pandas as pd

from rbi.interfaces import Array
from rbi.runs.directory import RunDirectory
from rbi.runs.tables import COLUMNS, read_table
from rbi.store.files import write_whole

_LEGACY_COLUMNS = {"score": "score", "frames": "frame", "updates": "n", "seconds": "time"}
"""The name that eladsar/rbi gives to each column of its scores."""


def dataframe(run: RunDirectory, name: str) -> pd.DataFrame:
    """Return the table `episodes`, `evaluations` or `metrics` of a run as a dataframe."""
    return pd.DataFrame(with_frames(read_table(run, name), run.record().frames_per_step))


def with_frames(rows: Array, frames_per_step: int) -> dict[str, Array]:
    """Return a table's columns by name, with each episode's `frames` after its `length`."""
    columns = {}
    for name in rows.dtype.names or ():
        columns[name] = rows[name]
        if name == "length":
            columns["frames"] = rows[name] * frames_per_step
    return columns


def write_dataframes(run: RunDirectory, csv: bool = False) -> list[Path]:
    """Write each table as Parquet, and maybe as CSV, and return the files' paths.

    Each evaluation mode is written once more, with the columns of eladsar/rbi.
    """
    frames = {name: dataframe(run, name) for name in COLUMNS}
    for mode, rows in frames["evaluations"].groupby("mode"):
        renamed = rows[list(_LEGACY_COLUMNS)].rename(columns=_LEGACY_COLUMNS)
        frames[f"scores_{Path(mode).name}"] = renamed
    run.require_lease()
    run.dataframes.mkdir(exist_ok=True)
    files = {f"{name}.parquet": frame.to_parquet(index=False) for name, frame in frames.items()}
    if csv:
        files |= {
            f"{name}.csv": frame.to_csv(index=False).encode() for name, frame in frames.items()
        }
    for name, data in files.items():
        # A live run may be writing the same file.
        temporary = run.dataframes / f".{name}.{os.getpid()}"
        write_whole(run.dataframes / name, [data], temporary=temporary, check=run.require_lease)
    return [run.dataframes / name for name in files]
