"""Loading of the logs of many runs into one dataframe."""

import json
import logging
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from rbi.aliases import with_former_keys
from rbi.envs.games import find_game
from rbi.errors import RbiError, did_you_mean
from rbi.runs.catalogue import Catalogue
from rbi.runs.dataframes import dataframe
from rbi.runs.directory import RunDirectory
from rbi.runs.tables import COLUMNS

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
    return load_tables(
        runs, table, game=game, algorithm=algorithm, identifier=identifier, config=config
    )


def load_tables(
    runs: Iterable[RunDirectory],
    table: str,
    config: bool = False,
    metric: str | None = None,
    **wanted: Names,
) -> pd.DataFrame:
    """Concatenate one table of the given runs. `wanted` holds the filters of `load_runs`.

    With a `metric`, the metrics keep only one row of each other name, for an error message.
    """
    if table not in COLUMNS:
        suggestion = did_you_mean(table, COLUMNS)
        raise RbiError(
            f"There is no table {table!r}.{suggestion} The tables are {', '.join(COLUMNS)}."
        )
    filters = {key: _as_set(names, key == "game") for key, names in wanted.items() if names}
    frames = []
    for run in runs:
        try:
            record = run.record()
            identity, settings = (
                record.identity.model_dump(),
                with_former_keys(record.latest.config),
            )
            if any(identity[key] not in names for key, names in filters.items()):
                continue
            rows = dataframe(run, table)
        except RbiError as error:
            _log.warning("%s", error)
            continue
        if metric and table == "metrics":
            rows = rows[(rows["name"] == metric) | ~rows["name"].duplicated()]
        values = [str(run.path), *identity.values(), record.experiment, settings["seed"], run.state]
        config_columns = {
            CONFIG + key: _hashable(value) for key, value in settings.items() if config
        }
        if config and len(rows):
            versions = record.code_until(rows["step"].max())
            config_columns[CODE] = "+".join(code.digest for code in versions) or None
        if config and table == "metrics":
            config_columns[FRAMES_PER_STEP] = record.frames_per_step
        labels = pd.DataFrame(dict(zip(_LABELS, values, strict=True)), rows.index)
        frames.append(pd.concat([labels, rows, pd.DataFrame(config_columns, rows.index)], axis=1))
    frames = [frame for frame in frames if len(frame)]
    if not frames:
        return pd.DataFrame(columns=[*_LABELS, *dict(COLUMNS[table])])
    return pd.concat(frames, ignore_index=True)


def table_with(runs: Iterable[RunDirectory], metric: str, preferred: str) -> str:
    """Return the `preferred` table if it has the metric as a column, and otherwise "metrics"."""
    for run in runs:
        with suppress(RbiError):
            if metric in dataframe(run, preferred):
                return preferred
    return "metrics"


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
