"""The numpy logs as pandas dataframes."""

import os
from pathlib import Path

import pandas as pd

from rbi.runs.directory import RunDirectory
from rbi.runs.tables import COLUMNS, read_table
from rbi.store.files import write_whole

_FIRST_RBI_NAMES = {"score": "score", "frames": "frame", "updates": "n", "seconds": "time"}


def dataframe(run: RunDirectory, name: str) -> pd.DataFrame:
    """One of the tables `episodes`, `evaluations` and `metrics`."""
    frame = pd.DataFrame(read_table(run, name))
    if "length" in frame:
        frames = frame["length"] * run.record().frames_per_step
        frame.insert(frame.columns.get_loc("length") + 1, "frames", frames)
    return frame


def write_dataframes(run: RunDirectory, csv: bool = False) -> list[Path]:
    """Each table as Parquet, and each evaluation mode once more in the columns of eladsar/rbi."""
    frames = {name: dataframe(run, name) for name in COLUMNS}
    for mode, rows in frames["evaluations"].groupby("mode"):
        renamed = rows[list(_FIRST_RBI_NAMES)].rename(columns=_FIRST_RBI_NAMES)
        frames[f"scores_{Path(mode).name}"] = renamed
    run.dataframes.mkdir(exist_ok=True)
    files = {f"{name}.parquet": frame.to_parquet(index=False) for name, frame in frames.items()}
    if csv:
        files |= {
            f"{name}.csv": frame.to_csv(index=False).encode() for name, frame in frames.items()
        }
    for name, data in files.items():
        # A live run may be writing the same file.
        aside = run.dataframes / f".{name}.{os.getpid()}"
        write_whole(run.dataframes / name, [data], durable=False, aside=aside)
    return [run.dataframes / name for name in files]
