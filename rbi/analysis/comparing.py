"""The scores of runs by method, so that the runs of one method can be compared as its seeds."""

import functools
import logging
import math
from collections.abc import Sequence
from importlib import resources

import pandas as pd

from rbi.aliases import RENAMED_KEYS
from rbi.analysis.loading import CONFIG
from rbi.analysis.methods import MODE_LABEL, method_labels
from rbi.errors import RbiError
from rbi.interfaces import BEHAVIOURAL

_ALL_MODES = "all"
_log = logging.getLogger(__name__)


def scores_by_method(
    rows: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    mode: str | None = None,
    normalise: bool = False,
    pool: bool = False,
    pool_code: bool = False,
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
    methods = method_labels(runs, [by] if isinstance(by, str) else by, pool, pool_code)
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
    return rows.assign(run=rows["run"] + ("/" + label).where(is_split, ""), **{MODE_LABEL: label})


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
