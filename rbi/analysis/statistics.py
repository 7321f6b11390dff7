"""Statistics of a few runs on several games, and their stratified bootstrap (Agarwal et al. 2021).

Each takes `games`, which holds each game's scores [..., runs], and returns [...]. The games may
differ in their numbers of runs.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from rbi.interfaces import Array

Games: TypeAlias = Sequence[Array]


def interquartile_mean(games: Games) -> Array:
    """Return the mean of all runs, without the lowest and the highest quarter (rounded down)."""
    scores = np.sort(np.concatenate(games, axis=-1), axis=-1)
    count = scores.shape[-1]
    return scores[..., count // 4 : count - count // 4].mean(axis=-1)


def median(games: Games) -> Array:
    """Return the median of the games' means."""
    return np.median(_means(games), axis=0)


def mean(games: Games) -> Array:
    """Return the mean of the games' means."""
    return _means(games).mean(axis=0)


def optimality_gap(games: Games) -> Array:
    """Return how far normalised scores fall short of 1, on average."""
    return 1 - mean([np.minimum(runs, 1) for runs in games])


def performance_profile(games: Games, thresholds: Array) -> Array:
    """Return the fraction [thresholds, ...] of the runs that score above each threshold."""
    return mean([np.less.outer(thresholds, runs) for runs in games])


def probability_of_improvement(games: Games, others: Games) -> Array:
    """Return the probability that a run beats one of `others` on a game. Ties count half."""
    signs = (
        np.sign(x[..., :, None] - y[..., None, :]).mean(axis=-1)
        for x, y in zip(games, others, strict=True)
    )
    return (1 + mean(list(signs))) / 2


def estimated_median(games: Games, weights: Sequence[float]) -> Array:
    """Return Atari-5's estimate of the median human-normalised score (Aitchison et al. 2023)."""
    logs = np.log10(1 + 100 * _means(games).clip(min=0))
    return (10 ** np.tensordot(weights, logs, axes=1) - 1) / 100


def bootstrap_interval(
    statistic: Callable[..., Array], *methods: Games, resamples: int = 10_000
) -> Array:
    """Return the 95% percentile interval [2, ...] of a statistic of one or more methods' scores.

    The runs of each game are resampled separately. The result is NaN if no game has two runs, since
    nothing is then known of the spread.
    """
    if max(runs.shape[-1] for games in methods for runs in games) < 2:
        return np.full((2, *np.shape(statistic(*methods))), np.nan)
    rng = np.random.default_rng(0)

    def resampled(runs: Array) -> Array:
        return runs[..., rng.integers(runs.shape[-1], size=(resamples, runs.shape[-1]))]

    values = statistic(*([resampled(runs) for runs in games] for games in methods))
    return np.percentile(values, [2.5, 97.5], axis=-1)


def bin_starts(count: int, most: int) -> Array:
    """Return the first indices of at most `most` equal bins of `count` consecutive values."""
    return np.arange(0, count, math.ceil(count / most))


def means_from(values: Array, starts: Array) -> Array:
    """Return the mean [B, ...] of `values` [N, ...] from each of `starts` [B], leaving out NaN."""
    is_known = ~np.isnan(values)
    sums = np.add.reduceat(np.where(is_known, values, 0), starts, dtype=float)
    with np.errstate(invalid="ignore"):
        return sums / np.add.reduceat(is_known, starts, dtype=np.int32)


def _means(games: Games) -> Array:
    return np.stack([runs.mean(axis=-1) for runs in games])
