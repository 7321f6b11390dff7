"""The tables of many runs as one dataframe."""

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
    """One table of all runs in a base directory, live ones too.

    Each row starts with `run` (the path), `game`, `algorithm`, `identifier`, `experiment`, `seed`
    and `state`.

    Args:
        base_dir: By default $RBI_BASE_DIR or ~/data/rbi.
        table: "evaluations", "episodes" or "metrics".
        game, algorithm, identifier: Keep only the runs with this name, or with one of these.
        config: Join each run's settings on, as columns such as `config.optimiser.lr`.
    """
    runs = Catalogue(Path(base_dir) if base_dir else None).runs()
    return load_tables(
        runs, table, game=game, algorithm=algorithm, identifier=identifier, config=config
    )


def load_tables(
    runs: Iterable[RunDirectory], table: str, config: bool = False, **wanted: Names
) -> pd.DataFrame:
    if table not in COLUMNS:
        offer = did_you_mean(table, COLUMNS)
        raise RbiError(f"There is no table {table!r}.{offer} The tables are {', '.join(COLUMNS)}.")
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
        values = [str(run.path), *identity.values(), record.experiment, settings["seed"], run.state]
        joined = {CONFIG + key: _cell(value) for key, value in settings.items() if config}
        labels = pd.DataFrame(dict(zip(_LABELS, values, strict=True)), rows.index)
        frames.append(pd.concat([labels, rows, pd.DataFrame(joined, rows.index)], axis=1))
    frames = [frame for frame in frames if len(frame)]
    if not frames:
        return pd.DataFrame(columns=[*_LABELS, *dict(COLUMNS[table])])
    return pd.concat(frames, ignore_index=True)


def _as_set(names: Names, are_games: bool) -> set[str]:
    given = {names} if isinstance(names, str) else set(names or ())
    for text in list(given) if are_games else ():
        with suppress(RbiError):  # A user's own game need not be installed here.
            given.add(find_game(text).name)
    return given


def _cell(value: Any) -> Any:
    """Lists and tables become text, so that rows can be grouped by them."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
