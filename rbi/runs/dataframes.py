"""The numpy logs as pandas dataframes."""

import os
from pathlib import Path

import pandas as pd

from rbi.runs.directory import RunDirectory
from rbi.runs.tables import COLUMNS, read_table
from rbi.store.files import write_whole

_LEGACY_COLUMNS = {"score": "score", "frames": "frame", "updates": "n", "seconds": "time"}
"""The name that eladsar/rbi gives to each column of its scores."""


def dataframe(run: RunDirectory, name: str) -> pd.DataFrame:
    """Return the table `episodes`, `evaluations` or `metrics` of a run as a dataframe."""
    frame = pd.DataFrame(read_table(run, name))
    if "length" in frame:
        frames = frame["length"] * run.record().frames_per_step
        frame.insert(frame.columns.get_loc("length") + 1, "frames", frames)
    return frame


def write_dataframes(run: RunDirectory, csv: bool = False) -> list[Path]:
    """Write each table as Parquet, and maybe as CSV, and return the files' paths.

    Each evaluation mode is written once more, with the columns of eladsar/rbi.
    """
    frames = {name: dataframe(run, name) for name in COLUMNS}
    for mode, rows in frames["evaluations"].groupby("mode"):
        renamed = rows[list(_LEGACY_COLUMNS)].rename(columns=_LEGACY_COLUMNS)
        frames[f"scores_{Path(mode).name}"] = renamed
    run.dataframes.mkdir(exist_ok=True)
    files = {f"{name}.parquet": frame.to_parquet(index=False) for name, frame in frames.items()}
    if csv:
        files |= {
            f"{name}.csv": frame.to_csv(index=False).encode() for name, frame in frames.items()
        }
    for name, data in files.items():
        # A live run may be writing the same file.
        temporary = run.dataframes / f".{name}.{os.getpid()}"
        write_whole(run.dataframes / name, [data], durable=False, temporary=temporary)
    return [run.dataframes / name for name in files]
