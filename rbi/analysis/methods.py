"""Grouping of runs into methods. The runs of one method have the same settings and code."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rbi.aliases import RENAMED_KEYS
from rbi.analysis.loading import CODE, CONFIG
from rbi.errors import RbiError, did_you_mean, option
from rbi.imports import short_reference
from rbi.settings import switch_of

MODE_LABEL = "mode_label"
"""The column with a run's evaluation mode, if each mode counts as a method."""
PROTOCOL, VARIANT = CONFIG + "protocol", "variant"
IGNORED_SETTINGS = (
    *("seed", "log.", "checkpoint.", "env.info_keys", "actors.timeout"),
    *("eval.every", "eval.at_start", "eval.episodes", "eval.workers"),
    *("learner.device", "learner.threads", "learner.prefetch", "learner.compile", "actors.device"),
)
"""Prefixes of the config keys that change neither what is learnt nor what a score means."""
_REFERENCES = [CONFIG + key for key in ("network.encoder", "eval.env", "env.wrappers")]
"""The settings that can hold the path of a user's file."""
_MAX_LABEL_LENGTH = 48
_MAX_KEYS_IN_WARNING = 6
_log = logging.getLogger(__name__)


def method_labels(runs: pd.DataFrame, by: Sequence[str], pool: bool, pool_code: bool) -> pd.Series:
    """Return each run's method, from a table with a row for each run.

    A method whose runs differ is split by algorithm, then by settings, and then by code, unless
    they are to be pooled. A run without a digest of its code differs from no other in that.
    """
    runs = _without_switched_off(runs)
    methods = _chosen_labels(runs, [_group_column(runs, key) for key in by])
    if MODE_LABEL in runs:
        methods += (": " + runs[MODE_LABEL]).where(runs[MODE_LABEL] != "", "")
    if PROTOCOL in runs and runs[PROTOCOL].nunique() > 1:
        # Even with one protocol for each game, since the aggregates would pool them.
        methods += (", " + runs[PROTOCOL].astype(str)).where(runs[PROTOCOL] != "none", "")
        protocols = ", ".join(sorted(set(runs[PROTOCOL].astype(str))))
        _log.warning("The runs have the protocols %s, which are never pooled.", protocols)
    settings = [
        column
        for column in runs
        if column.startswith(CONFIG)
        and not column.removeprefix(CONFIG).startswith(IGNORED_SETTINGS)
    ]
    stages = [(["algorithm"], pool, "pool"), (settings, pool, "pool")]
    stages += [([CODE], pool or pool_code, "pool_code")] if CODE in runs else []
    for columns, is_pooled, name in stages:
        for (game, method), rows in runs.groupby([runs["game"], methods.copy()]):
            group = _without_folders(rows)
            optional = {CODE, *(one for one in columns if switch_of(one) in group)}
            differing = [one for one in columns if group[one].nunique(dropna=one in optional) > 1]
            if not differing:
                continue
            outcome = "pooled as asked" if is_pooled else f"kept apart; {option(name)} joins them"
            keys = _listed([column.removeprefix(CONFIG) for column in differing])
            _log.warning(
                "The runs of %s on %s differ in %s. They are %s.", method, game, keys, outcome
            )
            if not is_pooled:
                methods[group.index] = f"{method}, " + _distinguishing_labels(group, differing)
    return methods


def _without_switched_off(runs: pd.DataFrame) -> pd.DataFrame:
    """Blank the settings of sections that are not `enabled`, which older runs lack."""
    changed = {}
    for column in runs:
        if column.startswith(CONFIG) and (switch := switch_of(column)) in runs:
            is_on = runs[switch].eq(True)
            changed[column] = is_on if column == switch else runs[column].where(is_on)
    return runs.assign(**changed)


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
