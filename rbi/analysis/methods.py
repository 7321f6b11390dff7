"""Grouping of runs into methods. The runs of one method have the same settings and code."""

import json
import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd
from ale_py import roms

from rbi.aliases import RENAMED_KEYS
from rbi.analysis.loading import CODE, CONFIG
from rbi.errors import RbiError, did_you_mean, option
from rbi.imports import short_reference
from rbi.settings import switch_of

MODE_LABEL = "mode_label"
"""The column with a run's evaluation mode, if each mode counts as a method."""
PROTOCOL, VARIANT = CONFIG + "protocol", "variant"
_IGNORED_SETTINGS = (
    *("seed", "log.*", "checkpoint.*", "env.info_keys", "env.version", "actors.timeout"),
    *("eval.every", "eval.at_start", "eval.episodes", "eval.workers"),
    *("learner.device", "learner.threads", "learner.prefetch", "learner.compile", "actors.device"),
    "learner.frames_on_gpu",
)
"""Patterns of the config keys that change neither what is learnt nor what a score means."""
_VERSION_1: dict[bool, dict[str, Any]] = {
    True: {"env.grey": True},
    False: {"env.frame_skip": 1, "env.height": 0, "env.width": 0, "env.max_frames": 108_000},
}
"""What keys came to in runs of release 0.3, whatever they say: on Atari, and on any other game."""
_REFERENCES = [CONFIG + key for key in ("network.encoder", "eval.env", "env.wrappers")]
"""The settings that can hold the path of a user's file."""
_MAX_LABEL_LENGTH = 48
_MAX_KEYS_IN_WARNING = 6
_log = logging.getLogger(__name__)


def method_labels(
    runs: pd.DataFrame, by: Sequence[str], pool: bool, pool_code: bool, over_games: bool
) -> pd.Series:
    """Return each run's method, from a table with a row for each run.

    A method whose runs on one game differ is split by algorithm, then by settings, and then by
    code, unless they are to be pooled. A run without a digest of its code differs from no other in
    that. For statistics `over_games`, it is split in the same way on every game.
    """
    runs = _effective(runs)
    methods = _chosen_labels(runs, [_group_column(runs, key) for key in by])
    if MODE_LABEL in runs:
        methods += (": " + runs[MODE_LABEL]).where(runs[MODE_LABEL] != "", "")
    if PROTOCOL in runs and runs[PROTOCOL].nunique() > 1:
        # Even with one protocol for each game, since the aggregates would pool them.
        methods += (", " + runs[PROTOCOL].astype(str)).where(runs[PROTOCOL] != "none", "")
        protocols = ", ".join(sorted(set(runs[PROTOCOL].astype(str))))
        _log.warning("The runs have the protocols %s, which are never pooled.", protocols)
    settings = [one for one in runs if one.startswith(CONFIG) and counts(one.removeprefix(CONFIG))]
    stages = [(["algorithm"], pool, "pool"), (settings, pool, "pool")]
    stages += [([CODE], pool or pool_code, "pool_code")] if CODE in runs else []
    games = pd.Series("", runs.index) if over_games else runs["game"]
    for columns, is_pooled, name in stages:
        outcome = "pooled as asked" if is_pooled else f"kept apart; {option(name)} joins them"
        for (_, method), rows in runs.groupby([games, methods.copy()]):
            group = _without_folders(rows)
            if (differing := _differing(method, group, columns, outcome)) and not is_pooled:
                methods[group.index] = f"{method}, " + _distinguishing_labels(group, differing)
    budgets = runs.groupby(methods)[CONFIG + "steps"].nunique() if over_games else pd.Series()
    if not pool and (uneven := ", ".join(budgets.index[budgets > 1])):
        _log.warning("The runs of %s have different numbers of steps on different games.", uneven)
    return methods


def counts(key: str) -> bool:
    """Return whether runs that differ in this config key are different methods."""
    return not any(fnmatchcase(key, pattern) for pattern in _IGNORED_SETTINGS)


def _differing(method: str, runs: pd.DataFrame, columns: Sequence[str], outcome: str) -> list[str]:
    """Return the columns in which a method's runs differ on some game, with a warning for each."""
    optional, found = {CODE, *(one for one in columns if _switch(one) in runs)}, set()
    for game, rows in runs.groupby("game"):
        if differing := [one for one in columns if rows[one].nunique(one in optional) > 1]:
            keys = _listed([column.removeprefix(CONFIG) for column in differing])
            message = "The runs of %s on %s differ in %s. They are %s."
            _log.warning(message, method, game, keys, outcome)
            found.update(differing)
    return [one for one in columns if one in found]


def _effective(runs: pd.DataFrame) -> pd.DataFrame:
    """Give settings that had no effect the values that say so, for old and new runs alike."""
    changed = {}
    for column in runs:
        if (switch := _switch(column)) in runs:
            is_on = runs[switch].eq(True)
            changed[column] = is_on if column == switch else runs[column].where(is_on)
    if (version := CONFIG + "env.version") in runs:
        for is_atari, values in _VERSION_1.items():
            is_old = (runs[version] == 1) & (runs["game"].isin(roms.get_all_rom_ids()) == is_atari)
            for column in runs.columns.intersection([CONFIG + key for key in values]):
                changed[column] = runs[column].mask(is_old, values[column.removeprefix(CONFIG)])
    return runs.assign(**changed)


def _switch(column: str) -> str:
    """Return the column that would say whether this column's section is `enabled`."""
    return CONFIG + switch_of(column.removeprefix(CONFIG)) if column.startswith(CONFIG) else ""


def _listed(keys: Sequence[str]) -> str:
    more = len(keys) - _MAX_KEYS_IN_WARNING
    return ", ".join(keys[:_MAX_KEYS_IN_WARNING]) + (f" and {more} more" if more > 0 else "")


def _without_folders(runs: pd.DataFrame) -> pd.DataFrame:
    """Drop the folders from references to files, if a digest tells the code of every run."""
    if CODE not in runs or runs[CODE].isna().any():
        return runs

    def shortened(value: Any) -> Any:
        if not value.startswith("["):
            return short_reference(value)
        wrappers = [one | {"name": short_reference(one["name"])} for one in json.loads(value)]
        return json.dumps(wrappers, ensure_ascii=False)

    columns = [column for column in _REFERENCES if column in runs]
    return runs.assign(**{one: runs[one].map(shortened, na_action="ignore") for one in columns})


def _chosen_labels(runs: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """Label runs by those of the columns that they have a value in, or else by their algorithm."""
    labels = [
        ", ".join(_format_value(one, run[one]) for one in columns if pd.notna(run[one]))
        or run["algorithm"]
        for _, run in runs.iterrows()
    ]
    return pd.Series(labels, runs.index)


def _distinguishing_labels(runs: pd.DataFrame, differing: Sequence[str]) -> pd.Series:
    """Label runs by all the settings that differ or, if that is too long, by just enough."""
    full = _format_labels(runs, differing)
    if full.str.len().max() <= _MAX_LABEL_LENGTH:
        return full
    needed: list[str] = []
    for column in differing:
        if (
            not needed
            or _format_labels(runs, [*needed, column]).nunique()
            > _format_labels(runs, needed).nunique()
        ):
            needed.append(column)
    return _format_labels(runs, needed) + ", ..."


def _format_labels(runs: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """Return a label for each run, such as "ape, optimiser.lr=0.001", from the given columns."""
    labels = [
        ", ".join(map(_format_value, columns, row)) for row in runs[list(columns)].itertuples(False)
    ]
    return pd.Series(labels, runs.index)


def _format_value(column: str, value: object) -> str:
    # A column that some runs lack turns its whole numbers into floats.
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text = "none" if pd.isna(value) else text
    is_name = column in ("algorithm", "identifier", "game", VARIANT)
    return text if is_name else f"{column.removeprefix(CONFIG)}={text}"


def _group_column(runs: pd.DataFrame, key: str) -> str:
    """Return the column that a `by` key names, or raise `RbiError` if there is none."""
    key = RENAMED_KEYS.get(key.removeprefix(CONFIG), key)
    labels = ["algorithm", "identifier", "experiment", "seed", *({CODE, VARIANT} & set(runs))]
    names = labels + [column.removeprefix(CONFIG) for column in runs if column.startswith(CONFIG)]
    if key.removeprefix(CONFIG) not in names:
        raise RbiError(
            f"Runs can't be grouped by {key!r}.{did_you_mean(key, names)} Give algorithm, "
            "identifier, experiment, code or a config key."
        )
    return key if key in labels else CONFIG + key.removeprefix(CONFIG)
