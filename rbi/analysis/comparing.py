"""Grouping of runs into methods, so that the runs of one method can be compared as its seeds."""

import functools
import logging
import math
from collections.abc import Sequence
from importlib import resources

import pandas as pd

from rbi.aliases import RENAMED_KEYS
from rbi.analysis.loading import CONFIG
from rbi.errors import RbiError, did_you_mean
from rbi.interfaces import BEHAVIOURAL

_IGNORED_SETTINGS = (
    *("seed", "log.", "checkpoint.", "env.info_keys", "actors.timeout"),
    *("eval.every", "eval.episodes", "eval.workers"),
    *("learner.device", "learner.threads", "learner.prefetch", "learner.compile", "actors.device"),
)
"""Prefixes of the config keys that change neither what is learnt nor what a score means."""
_ALL_MODES, _MODE_LABEL = "all", "mode_label"
_MAX_LABEL_LENGTH = 48
_MAX_KEYS_IN_WARNING = 6
_log = logging.getLogger(__name__)


def scores_by_method(
    rows: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    mode: str | None = None,
    normalise: bool = False,
    pool: bool = False,
) -> pd.DataFrame:
    """Return each run's mean score at each step, labelled with the `method` that it is a seed of.

    The arguments are those of `plot_runs`. The columns are run, step, updates, seconds, score,
    frames, game, state, method and gain. `gain` is the unnormalised score of the run's first
    evaluation mode minus that of its behavioural policy, or NaN if it has none.
    """
    if "score" not in rows or (len(rows) and f"{CONFIG}preset" not in rows):
        raise RbiError("Give the evaluations or episodes of rbi.load_runs(..., config=True).")
    rows = rows.rename(columns={CONFIG + old: CONFIG + new for old, new in RENAMED_KEYS.items()})
    rows = rows.loc[:, ~rows.columns.duplicated()]  # A renamed key has a column under each name.
    rows = _split_by_mode(rows, mode)
    gains, rows = _gains(rows), _select_mode(rows, None if mode == _ALL_MODES else mode)
    if rows.empty:
        raise RbiError(
            "No run with scores matches. Check --base-dir and the filters with `rbi list`, or wait "
            "for a first evaluation."
        )
    runs = rows.drop_duplicates("run").set_index("run")
    methods = _method_labels(runs, [by] if isinstance(by, str) else by, pool)
    scores = rows.groupby(["run", "step"], as_index=False, sort=False)[
        ["updates", "seconds", "score"]
    ].mean()
    frames_per_step = (runs["frames"] / runs["length"]).reindex(scores["run"]).to_numpy()
    scores = scores.assign(frames=scores["step"] * frames_per_step)
    scores = scores.join(runs[["game", "state"]].assign(method=methods), on="run")
    scores["gain"] = [
        gains.get(key, math.nan) for key in zip(scores["run"], scores["step"], strict=True)
    ]
    return _human_normalised(scores) if normalise else scores


def _split_by_mode(rows: pd.DataFrame, mode: str | None) -> pd.DataFrame:
    """Make each mode a run of its own: in every run for "all", and by default in ensembles."""
    if "mode" not in rows or mode not in (None, _ALL_MODES):
        return rows
    members = rows.get(f"{CONFIG}members", pd.Series(None, rows.index, object))
    is_split = members.notna() | (mode == _ALL_MODES)
    label = rows["mode"].where(is_split, "")
    return rows.assign(run=rows["run"] + ("/" + label).where(is_split, ""), **{_MODE_LABEL: label})


def _gains(rows: pd.DataFrame) -> dict[tuple[str, int], float]:
    """Return the first mode's mean score minus the behavioural policy's, by (run, step)."""
    if "mode" not in rows:
        return {}
    improved, behavioural = (
        part.groupby(["run", "step"])["score"].mean()
        for part in (_select_mode(rows, None), rows[rows["mode"] == BEHAVIOURAL])
    )
    # A table that was filtered down to the behavioural mode would show a false gain of 0.
    has_both = rows.groupby("run")["mode"].nunique() > 1
    return {key: gain for key, gain in (improved - behavioural).items() if has_both[key[0]]}


def _select_mode(rows: pd.DataFrame, mode: str | None) -> pd.DataFrame:
    """Keep each run's rows of `mode`, or of its first mode if it lacks that one."""
    if "mode" not in rows or rows.empty:
        return rows
    modes = sorted(set(rows["mode"]))
    if mode is not None and mode not in modes:
        raise RbiError(f"No run has the mode {mode!r}. Their modes are {', '.join(modes)}.")
    has_mode = (rows["mode"] == mode).groupby(rows["run"]).transform("any")
    first = rows.groupby("run")["mode"].transform("first")
    return rows[rows["mode"] == first.mask(has_mode, mode)]


def _method_labels(runs: pd.DataFrame, by: Sequence[str], pool: bool) -> pd.Series:
    """Return each run's method, splitting a method whose runs' settings differ unless `pool`."""
    columns = [_group_column(runs, key) for key in by]
    methods = _format_labels(runs, columns)
    if _MODE_LABEL in runs:
        methods += (": " + runs[_MODE_LABEL]).where(runs[_MODE_LABEL] != "", "")
    compared = [
        column
        for column in runs
        if column.startswith(CONFIG)
        and not column.removeprefix(CONFIG).startswith(_IGNORED_SETTINGS)
    ]
    for (game, method), group in runs.groupby([runs["game"], methods.copy()]):
        differing = [c for c in ["algorithm", *compared] if group[c].nunique(dropna=False) > 1]
        if not differing:
            continue
        keys = ", ".join(column.removeprefix(CONFIG) for column in differing[:_MAX_KEYS_IN_WARNING])
        if len(differing) > _MAX_KEYS_IN_WARNING:
            keys += f" and {len(differing) - _MAX_KEYS_IN_WARNING} more"
        outcome = "They are pooled as asked" if pool else "They are kept apart; --pool joins them"
        _log.warning("The runs of %s on %s differ in %s. %s.", method, game, keys, outcome)
        if not pool:
            methods[group.index] = f"{method}, " + _distinguishing_labels(group, differing)
    return methods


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

    def format_value(column: str, value: object) -> str:
        # A column that some runs lack turns its whole numbers into floats.
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        text = "none" if pd.isna(value) else text
        is_name = column in ("algorithm", "identifier", "game")
        return text if is_name else f"{column.removeprefix(CONFIG)}={text}"

    labels = [
        ", ".join(map(format_value, columns, row)) for row in runs[list(columns)].itertuples(False)
    ]
    return pd.Series(labels, runs.index)


def _group_column(runs: pd.DataFrame, key: str) -> str:
    """Return the column that a `by` key names, or raise `RbiError` if there is none."""
    key = RENAMED_KEYS.get(key.removeprefix(CONFIG), key)
    labels = ["algorithm", "identifier", "experiment", "seed"]
    names = labels + [column.removeprefix(CONFIG) for column in runs if column.startswith(CONFIG)]
    if key.removeprefix(CONFIG) not in names:
        raise RbiError(
            f"Runs can't be grouped by {key!r}.{did_you_mean(key, names)} Give algorithm, "
            "identifier, experiment or a config key."
        )
    return key if key in labels else CONFIG + key.removeprefix(CONFIG)


def _human_normalised(scores: pd.DataFrame) -> pd.DataFrame:
    """Rescale scores to (score - random) / (human - random), dropping games without baselines."""
    joined = scores.join(_baselines(), on="game", how="inner")
    if joined.empty:
        raise RbiError("Human scores exist for 57 Atari games only. Leave out --normalise.")
    if others := sorted(set(scores["game"]) - set(joined["game"])):
        _log.warning("There is no human score for %s, which is left out.", ", ".join(others))
    score = (joined["score"] - joined["random"]) / (joined["human"] - joined["random"])
    return joined.assign(score=score).drop(columns=["random", "human"])


@functools.cache
def _baselines() -> pd.DataFrame:
    """Return the random and human scores of the Atari games.

    They are from DeepMind's dqn_zoo, with no-op starts and a cap of 108,000 frames.
    """
    with (resources.files("rbi.analysis") / "atari-human-random.csv").open() as file:
        return pd.read_csv(file, index_col="game")
