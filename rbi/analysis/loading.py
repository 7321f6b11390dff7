"""Loading of the logs of many runs into one dataframe."""

import json
import logging
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rbi.aliases import with_former_keys
from rbi.analysis.statistics import bin_starts, means_from
from rbi.envs.games import find_game
from rbi.errors import RbiError, did_you_mean
from rbi.interfaces import Arrays
from rbi.runs.catalogue import Catalogue
from rbi.runs.dataframes import with_frames
from rbi.runs.directory import RunDirectory
from rbi.runs.record import Record
from rbi.runs.tables import COLUMNS, read_table

CONFIG = "config."
"""The prefix of the columns that hold settings."""
CODE = "code"
"""The column that holds the digest of the user's code."""
FRAMES_PER_STEP = "frames_per_step"
"""A column that the metrics get together with the settings."""
_LABELS = ["run", "game", "algorithm", "identifier", "experiment", "seed", "state"]
_log = logging.getLogger(__name__)

Names = str | Collection[str] | None


def load_runs(
    base_dir: str | os.PathLike[str] | None = None,
    table: str = "evaluations",
    *,
    game: Names = None,
    algorithm: Names = None,
    identifier: Names = None,
    config: bool = False,
) -> pd.DataFrame:
    """Load one log table of every run in a base directory, including live runs, as a dataframe.

    A run that can't be read is skipped with a warning.

    Args:
        base_dir: The base directory. By default $RBI_BASE_DIR, or else ~/data/rbi.
        table: "evaluations" (a row per evaluation episode), "episodes" (a row per training episode)
            or "metrics" (a row per logged value).
        game: Keep only the runs on this environment, or on any of a list of them.
        algorithm: Keep only the runs of this algorithm, or of any of a list of them.
        identifier: Keep only the runs with this identifier, or with any of a list of them.
        config: Add each run's settings as columns, such as `config.optimiser.lr`, and the digest
            of your own code as the column `code`. `plot_runs` and `summarise_runs` need these.

    Returns:
        A dataframe with the columns `run` (its path), `game`, `algorithm`, `identifier`,
        `experiment`, `seed` and `state`, followed by the table's own. It is empty if no run
        matches.

    Raises:
        RbiError: If there is no such table.
    """
    runs = Catalogue(Path(base_dir) if base_dir else None).runs()
    rows, settings = load_tables(runs, table, game=game, algorithm=algorithm, identifier=identifier)
    return rows.join(settings, on="run") if config and len(rows) else rows


class Tables(NamedTuple):
    """One table of many runs. Their settings are kept apart, since they are the bulk of a row."""

    rows: pd.DataFrame
    settings: pd.DataFrame
    """The columns that `config=True` adds in `load_runs`, indexed by the run's path."""


def load_tables(
    runs: Iterable[RunDirectory],
    table: str,
    metric: str | None = None,
    points: int | None = None,
    **wanted: Names,
) -> Tables:
    """Concatenate one table of the given runs. `wanted` holds the filters of `load_runs`.

    With a `metric`, the metrics keep only one row of each other name, for an error message. With
    `points`, each run's episodes are averaged into at most that many rows.
    """
    if table not in COLUMNS:
        suggestion = did_you_mean(table, COLUMNS)
        raise RbiError(
            f"There is no table {table!r}.{suggestion} The tables are {', '.join(COLUMNS)}."
        )
    filters = {key: _as_set(names, key == "game") for key, names in wanted.items() if names}
    tables, labels, settings = [], [], {}
    for run in runs:
        try:
            record = run.record()
            identity = record.identity.model_dump()
            if any(identity[key] not in names for key, names in filters.items()):
                continue
            if not len(rows := read_table(run, table)):
                continue
        except RbiError as error:
            _log.warning("%s", error)
            continue
        if metric and table == "metrics":
            keep = rows["name"] == metric
            keep[np.unique(rows["name"], return_index=True)[1]] = True
            rows = rows[keep]
        columns = with_frames(rows, record.frames_per_step)
        tables.append(_averaged(columns, points) if points and table == "episodes" else columns)
        state, seed = run.state_given(record), record.latest.config["seed"]
        labels.append([str(run.path), *identity.values(), record.experiment, seed, state])
        settings[str(run.path)] = _settings(record, rows["step"].max(), table)
    if not tables:
        return Tables(pd.DataFrame(columns=[*_LABELS, *dict(COLUMNS[table])]), pd.DataFrame())
    run_of_row = np.repeat(np.arange(len(tables)), [len(one["step"]) for one in tables])
    labelled = pd.DataFrame(labels, columns=_LABELS).iloc[run_of_row].reset_index(drop=True)
    return Tables(
        pd.concat([labelled, _concatenated(tables)], axis=1),
        pd.DataFrame(list(settings.values()), list(settings)),
    )


def table_with(runs: Iterable[RunDirectory], metric: str, preferred: str) -> str:
    """Return the `preferred` table if it has the metric as a column, and otherwise "metrics"."""
    for run in runs:
        with suppress(RbiError):
            if metric in with_frames(read_table(run, preferred, most=0), 1):
                return preferred
    return "metrics"


def _settings(record: Record, last_step: int, table: str) -> dict[str, Any]:
    config = with_former_keys(record.latest.config)
    settings = {CONFIG + key: _hashable(value) for key, value in config.items()}
    settings[CODE] = "+".join(code.digest for code in record.code_until(last_step)) or None
    return settings | ({FRAMES_PER_STEP: record.frames_per_step} if table == "metrics" else {})


def _concatenated(tables: Sequence[Arrays]) -> pd.DataFrame:
    """Join tables of columns. A column is NaN in the rows of the tables that lack it."""
    names = dict.fromkeys(name for table in tables for name in table)
    absent = [np.broadcast_to(np.nan, len(table["step"])) for table in tables]
    pairs = list(zip(tables, absent, strict=True))
    return pd.DataFrame(
        {name: np.concatenate([table.get(name, nan) for table, nan in pairs]) for name in names}
    )


def _averaged(episodes: Arrays, points: int) -> Arrays:
    """Average the episodes of each step, and then consecutive steps, into at most `points` rows."""
    steps = np.flatnonzero(np.diff(episodes["step"], prepend=-1))
    bins = bin_starts(len(steps), points)
    return {name: means_from(means_from(one, steps), bins) for name, one in episodes.items()}


def _as_set(names: Names, are_games: bool) -> set[str]:
    """Return a filter's names as a set. Environments also match under their canonical names."""
    given = {names} if isinstance(names, str) else set(names or ())
    for text in list(given) if are_games else ():
        with suppress(RbiError):  # A custom environment need not be installed here.
            given.add(find_game(text).name)
    return given


def _hashable(value: Any) -> Any:
    """Turn a list or dict into JSON text, so that rows can be grouped by it."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
