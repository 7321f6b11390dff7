"""The numbers behind each kind of figure, and above all the table of final scores."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rbi.analysis import aggregates, statistics
from rbi.analysis.comparing import Comparison, scores_by_method

_COLUMNS = ["game", "method", "runs", "median", "iqm", "low", "high", "hurt", "drop"]
_log = logging.getLogger(__name__)


def summarise_runs(
    runs: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    *,
    kind: str = "scores",
    mode: str | None = None,
    metric: str | None = None,
    normalise: bool | str = False,
    pool: bool = False,
    pool_code: bool = False,
    labels: Mapping[str, str] | None = None,
    against: str | None = None,
) -> pd.DataFrame:
    """Summarise the runs' final scores (not their best). The arguments are those of `plot_runs`.

    A run that has not finished counts with its latest score, and there is a warning.

    Returns:
        For the kind "scores", a dataframe with a row for each environment and method. With
        `normalise`, a method that was run on every game also has a row over all of them. The
        columns are:

        - `game`, `method` and `runs`: the environment, the method and its number of runs.
        - `median` and `mean`: those of the final scores, or over all games, of each game's mean.
        - `iqm`: the interquartile mean of the final scores.
        - `low` and `high`: the IQM's 95% stratified bootstrap interval, or NaN for a single run.
        - `hurt`: the fraction of all evaluations in which the policy improvement step lowered the
          score, or NaN for an algorithm without such a step.
        - `drop`: the median over runs of the largest fall of the score below its best so far.
        - `seeds`: the fewest runs on any game.
        - `source`: where a published score is from. Such a row has only a `mean`.

        For any other kind, the estimates that its figure shows: `value`, with its interval `low` to
        `high`, for each `method` and each `statistic`, `threshold`, `step` or `other` method.

    Raises:
        RbiError: As for `plot_runs`.
    """
    how = Comparison(
        by=by,
        kind=kind,
        mode=mode,
        metric=metric,
        normalise=normalise,
        pool=pool,
        pool_code=pool_code,
        labels=labels or {},
        against=against,
    )
    return summarise(scores_by_method(runs, how), how)


def summarise(scores: pd.DataFrame, how: Comparison) -> pd.DataFrame:
    """Build the table of `summarise_runs` from the result of `scores_by_method`."""
    if unfinished := scores[scores["state"] != "finished"]["run"].nunique():
        _log.warning("%d run(s) have not finished, and count with their latest score.", unfinished)
    match how.kind:
        case "aggregates":
            return aggregates.aggregates(scores, how.scale)
        case "profile":
            return aggregates.profiles(scores, how.scale)
        case "iqm":
            return aggregates.iqm_over_training(scores, how.scale)
        case "improvement":
            return aggregates.improvements(scores)
    return _final_scores(scores, how)


def _final_scores(scores: pd.DataFrame, how: Comparison) -> pd.DataFrame:
    # Untrained weights say nothing of how safely a method improves, and nor does another metric.
    is_judged = (scores["step"] > 0) & scores["source"].isna() & (how.metric is None)
    score, gain = (
        scores[name].where(is_judged).groupby(scores["run"]) for name in ("score", "gain")
    )
    finals = scores.assign(
        drop=(score.cummax() - scores["score"]).groupby(scores["run"]).transform("max"),
        hurt=(is_judged & (scores["gain"] < 0)).groupby(scores["run"]).transform("sum"),
        compared=gain.transform("count"),
        is_published=scores["source"].notna(),
    ).drop_duplicates("run", keep="last")
    rows = [
        _row(how.named(game), method, group)
        for (game, _, method), group in finals.groupby(["game", "is_published", "method"])
    ]
    if how.scale and (games := finals["game"].nunique()) > 1:
        rows += [
            _row(f"all {games}", method, group)
            for (_, method), group in finals.groupby(["is_published", "method"])
            if group["game"].nunique() == games
        ]
    return pd.DataFrame(rows, columns=[*_COLUMNS, "mean", "seeds", "source"])


def _row(game: str, method: str, finals: pd.DataFrame) -> dict[str, Any]:
    """Return the table's row for `finals`, which holds the last evaluation of each run."""
    games = [group.to_numpy() for _, group in finals.groupby("game")["score"]]
    row = {"game": game, "method": method, "mean": statistics.mean(games)}
    row |= {"median": statistics.median(games)} if len(games) > 1 else {}
    if finals["is_published"].any():
        return row | {"source": finals["source"].iloc[0]}
    low, high = statistics.bootstrap_interval(statistics.interquartile_mean, games)
    compared, drops = finals["compared"].sum(), finals["drop"].dropna()
    return {
        "runs": len(finals),
        "median": np.median(games[0]),
        "iqm": statistics.interquartile_mean(games),
        "low": low,
        "high": high,
        "hurt": finals["hurt"].sum() / compared if compared else np.nan,
        "drop": drops.median() if len(drops) else np.nan,
        "seeds": min(map(len, games)),
    } | row
