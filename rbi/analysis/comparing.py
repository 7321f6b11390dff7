"""Which runs count as seeds of one method, and what their scores mean."""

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

_WITHOUT_BEARING = (
    *("seed", "log.", "checkpoint.", "env.info_keys", "actors.timeout"),
    *("eval.every", "eval.episodes", "eval.workers"),
    *("learner.device", "learner.threads", "learner.prefetch", "learner.compile", "actors.device"),
)
"""Settings that change neither what is learnt nor what a score means."""
_ALL_MODES, _OWN_MODE = "all", "own_mode"
_LONGEST_DIFFERENCE = 48
_MOST_NAMED = 6
_log = logging.getLogger(__name__)


def scores_by_method(
    rows: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    mode: str | None = None,
    normalise: bool = False,
    pool: bool = False,
) -> pd.DataFrame:
    """The mean score of each run at each step, with the `method` that the run is a seed of.

    Runs of one game and method whose settings differ become methods of their own, or with `pool`
    stay together under a warning. `gain` is the raw score of a run's first mode over that of the
    policy which it is meant to improve on; NaN if there is none.
    """
    if "score" not in rows or (len(rows) and f"{CONFIG}preset" not in rows):
        raise RbiError("Give the evaluations or episodes of rbi.load_runs(..., config=True).")
    rows = rows.rename(columns={CONFIG + old: CONFIG + new for old, new in RENAMED_KEYS.items()})
    rows = rows.loc[:, ~rows.columns.duplicated()]  # A renamed key has a column under each name.
    rows = _apart_by_mode(rows, mode)
    gains, rows = _gains(rows), _of_one_mode(rows, None if mode == _ALL_MODES else mode)
    if rows.empty:
        raise RbiError(
            "No run with scores fits. Check --base-dir and the filters with `rbi list`, or wait "
            "for a first evaluation."
        )
    runs = rows.drop_duplicates("run").set_index("run")
    methods = _methods(runs, [by] if isinstance(by, str) else by, pool)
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


def _apart_by_mode(rows: pd.DataFrame, mode: str | None) -> pd.DataFrame:
    """Each mode that is to have a curve counts as a run: by default, an ensemble's members."""
    if "mode" not in rows or mode not in (None, _ALL_MODES):
        return rows
    members = rows.get(f"{CONFIG}members", pd.Series(None, rows.index, object))
    is_apart = members.notna() | (mode == _ALL_MODES)
    own = rows["mode"].where(is_apart, "")
    return rows.assign(run=rows["run"] + ("/" + own).where(is_apart, ""), **{_OWN_MODE: own})


def _gains(rows: pd.DataFrame) -> dict[tuple[str, int], float]:
    """By run and step."""
    if "mode" not in rows:
        return {}
    improved, before = (
        part.groupby(["run", "step"])["score"].mean()
        for part in (_of_one_mode(rows, None), rows[rows["mode"] == BEHAVIOURAL])
    )
    # Of a table that was filtered down to that one mode, nothing can be said.
    has_both = rows.groupby("run")["mode"].nunique() > 1
    return {key: gain for key, gain in (improved - before).items() if has_both[key[0]]}


def _of_one_mode(rows: pd.DataFrame, mode: str | None) -> pd.DataFrame:
    """A run that lacks the wanted mode is shown in its first."""
    if "mode" not in rows or rows.empty:
        return rows
    modes = sorted(set(rows["mode"]))
    if mode is not None and mode not in modes:
        raise RbiError(f"No run has the mode {mode!r}. Their modes are {', '.join(modes)}.")
    has_mode = (rows["mode"] == mode).groupby(rows["run"]).transform("any")
    first = rows.groupby("run")["mode"].transform("first")
    return rows[rows["mode"] == first.mask(has_mode, mode)]


def _methods(runs: pd.DataFrame, by: Sequence[str], pool: bool) -> pd.Series:
    columns = [_column(runs, key) for key in by]
    methods = _spell_out(runs, columns)
    if _OWN_MODE in runs:
        methods += (": " + runs[_OWN_MODE]).where(runs[_OWN_MODE] != "", "")
    compared = [
        column
        for column in runs
        if column.startswith(CONFIG)
        and not column.removeprefix(CONFIG).startswith(_WITHOUT_BEARING)
    ]
    for (game, method), group in runs.groupby([runs["game"], methods.copy()]):
        differing = [c for c in ["algorithm", *compared] if group[c].nunique(dropna=False) > 1]
        if not differing:
            continue
        keys = ", ".join(column.removeprefix(CONFIG) for column in differing[:_MOST_NAMED])
        keys += f" and {len(differing) - _MOST_NAMED} more" * (len(differing) > _MOST_NAMED)
        outcome = "They are pooled as asked" if pool else "They are kept apart; --pool joins them"
        _log.warning("The runs of %s on %s differ in %s. %s.", method, game, keys, outcome)
        if not pool:
            methods[group.index] = f"{method}, " + _tell_apart(group, differing)
    return methods


def _tell_apart(runs: pd.DataFrame, differing: Sequence[str]) -> pd.Series:
    """By all the settings that differ, or if that is too long, by as few as will do."""
    full = _spell_out(runs, differing)
    if full.str.len().max() <= _LONGEST_DIFFERENCE:
        return full
    needed: list[str] = []
    for column in differing:
        if (
            not needed
            or _spell_out(runs, [*needed, column]).nunique() > _spell_out(runs, needed).nunique()
        ):
            needed.append(column)
    return _spell_out(runs, needed) + ", ..."


def _spell_out(runs: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    def one(column: str, value: object) -> str:
        # A column that some runs lack turns its whole numbers into floats.
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        text = "none" if pd.isna(value) else text
        is_name = column in ("algorithm", "identifier", "game")
        return text if is_name else f"{column.removeprefix(CONFIG)}={text}"

    labels = [", ".join(map(one, columns, row)) for row in runs[list(columns)].itertuples(False)]
    return pd.Series(labels, runs.index)


def _column(runs: pd.DataFrame, key: str) -> str:
    key = RENAMED_KEYS.get(key.removeprefix(CONFIG), key)
    names = ["algorithm", "identifier", "experiment", "seed"]
    names += [column.removeprefix(CONFIG) for column in runs if column.startswith(CONFIG)]
    if key.removeprefix(CONFIG) not in names:
        raise RbiError(
            f"Runs can't be grouped by {key!r}.{did_you_mean(key, names)} Give algorithm, "
            "identifier, experiment or a config key."
        )
    return key if key in names[:4] else CONFIG + key.removeprefix(CONFIG)


def _human_normalised(scores: pd.DataFrame) -> pd.DataFrame:
    known = scores.join(_baselines(), on="game", how="inner")
    if known.empty:
        raise RbiError("Human scores exist for 57 Atari games only. Leave out --normalise.")
    if others := sorted(set(scores["game"]) - set(known["game"])):
        _log.warning("There is no human score for %s, which is left out.", ", ".join(others))
    score = (known["score"] - known["random"]) / (known["human"] - known["random"])
    return known.assign(score=score).drop(columns=["random", "human"])


@functools.cache
def _baselines() -> pd.DataFrame:
    """The figures of DeepMind's dqn_zoo: no-op starts, and a cap of 108,000 frames."""
    with (resources.files("rbi.analysis") / "atari-human-random.csv").open() as file:
        return pd.read_csv(file, index_col="game")
