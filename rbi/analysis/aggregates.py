"""Comparisons of methods over all games, each as a dataframe of estimates with their intervals.

They take the result of `scores_by_method`. Their columns end in `value`, `low`, `high` and `seeds`,
which is the fewest runs on any game.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rbi.analysis import statistics
from rbi.analysis.comparing import Scale, lacking_games
from rbi.analysis.published import published_iqm
from rbi.envs.suites.names import ATARI_5, SUITES
from rbi.errors import RbiError
from rbi.interfaces import Array

FEWEST_SEEDS = 3
"""With fewer runs on any game, tables and figures show no interval."""
_CURVE_RESAMPLES, _THRESHOLDS, _STEPS = 2000, 101, 41


def aggregates(scores: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """Return a row for each `method` and `statistic` of the final scores, with any `source`."""
    rows: list[dict[str, Any]] = []
    for method, runs in _complete_methods(scores, scale):
        games, source = _finals(runs), runs["source"].iloc[0]
        is_published = pd.notna(source)  # Then only each game's mean is known.
        wanted: dict[str, Callable[..., Array]] = {"median": statistics.median}
        wanted |= {} if is_published else {"iqm": statistics.interquartile_mean}
        wanted |= {"mean": statistics.mean}
        wanted |= (
            {"optimality_gap": statistics.optimality_gap} if scale and not is_published else {}
        )
        estimates = {name: _estimate(one, list(games.values())) for name, one in wanted.items()}
        if scale == "human" and ATARI_5.keys() <= games.keys():
            estimate = partial(statistics.estimated_median, weights=list(ATARI_5.values()))
            estimates["atari5"] = _estimate(estimate, [games[name] for name in ATARI_5])
        for name, values in estimates.items():
            rows.append({"method": method, "statistic": name, **values, "source": source})
        is_suite = scale == "human" and games.keys() == set(SUITES["atari100k"])
        if is_published and is_suite and (iqm := published_iqm(runs["run"].iloc[0])):
            rows.append({"method": method, "statistic": "iqm", "seeds": 1, **iqm})
    return pd.DataFrame(rows)


def profiles(scores: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """Return the fraction of each `method`'s runs whose final score is above each `threshold`."""
    finals = {name: list(_finals(runs).values()) for name, runs in _complete_methods(scores, scale)}
    everything = np.concatenate([runs for games in finals.values() for runs in games])
    # On Atari a few scores lie far beyond the rest, and would squeeze the curves to the left.
    low, high = everything.min(), np.percentile(everything, 95 if scale == "human" else 100)
    thresholds = np.linspace(low - 0.02 * (high - low), high, _THRESHOLDS)
    profile = partial(statistics.performance_profile, thresholds=thresholds)
    return pd.concat(
        pd.DataFrame(
            {
                "method": name,
                "threshold": thresholds,
                **_estimate(profile, games, resamples=_CURVE_RESAMPLES),
            }
        )
        for name, games in finals.items()
    ).reset_index(drop=True)


def iqm_over_training(scores: pd.DataFrame, scale: Scale, column: str = "step") -> pd.DataFrame:
    """Return each `method`'s IQM at values of `column`, as far as all its runs have come."""
    tables = []
    for method, runs in _complete_methods(scores, scale):
        spans = runs.groupby("run")[column]
        grid = np.unique(runs[column].clip(spans.min().max(), spans.max().min()))
        grid = grid if len(grid) <= _STEPS else np.linspace(grid[0], grid[-1], _STEPS)
        games = [
            np.stack(
                [np.interp(grid, run[column], run["score"]) for _, run in game.groupby("run")], -1
            )
            for _, game in runs.groupby("game")
        ]
        estimate = _estimate(statistics.interquartile_mean, games, resamples=_CURVE_RESAMPLES)
        tables.append(pd.DataFrame({"method": method, column: grid, **estimate}))
    return pd.concat(tables, ignore_index=True)


def improvements(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the probability that `method` beats `other`, for each pair, better first."""
    finals = {name: list(_finals(runs).values()) for name, runs in _methods_on_all_games(scores)}
    if len(finals) < 2:
        raise RbiError("The probability of improvement needs two methods that ran on every game.")
    rows, probability = [], statistics.probability_of_improvement
    for pair in itertools.combinations(finals, 2):
        method, other = pair if probability(*map(finals.__getitem__, pair)) >= 0.5 else pair[::-1]
        estimate = _estimate(probability, finals[method], finals[other], resamples=_CURVE_RESAMPLES)
        rows.append({"method": method, "other": other, **estimate})
    return pd.DataFrame(rows)


def with_enough_seeds(summary: pd.DataFrame) -> pd.DataFrame:
    """Return a summary without the intervals that rest on too few runs to be shown."""
    hidden = summary["seeds"] < FEWEST_SEEDS
    return summary.assign(low=summary["low"].mask(hidden), high=summary["high"].mask(hidden))


def _estimate(
    statistic: Callable[..., Array], *methods: list[Array], **more: int
) -> dict[str, Any]:
    low, high = statistics.bootstrap_interval(statistic, *methods, **more)
    seeds = min(runs.shape[-1] for games in methods for runs in games)
    return {"value": statistic(*methods), "low": low, "high": high, "seeds": seeds}


def _finals(runs: pd.DataFrame) -> dict[str, Array]:
    """Return the final scores [runs] by game."""
    finals = runs.drop_duplicates("run", keep="last").groupby("game")["score"]
    return {game: scores.to_numpy() for game, scores in finals}


def _complete_methods(scores: pd.DataFrame, scale: Scale) -> Iterator[tuple[str, pd.DataFrame]]:
    if not scale and scores["game"].nunique() > 1:
        raise RbiError(
            "The scores of several environments can be aggregated only on one scale. Normalise "
            "them, by human scores for Atari and by min-max otherwise."
        )
    return _methods_on_all_games(scores)


def _methods_on_all_games(scores: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each method that ran on every game with its rows, the published ones last."""
    complete = scores[~scores["method"].isin(lacking_games(scores))]
    if complete["source"].notna().all():
        games = scores["game"].nunique()
        raise RbiError(f"No method has run on all {games} environments. Select fewer of them.")
    by_method = complete.groupby([complete["source"].notna(), "method"])
    return ((method, rows) for (_, method), rows in by_method)
