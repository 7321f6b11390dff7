"""The interquartile mean and its stratified bootstrap (Agarwal et al. 2021)."""

from collections.abc import Sequence

import numpy as np

from rbi.interfaces import Array

_RESAMPLES = 10_000


def interquartile_mean(scores: Array) -> Array:
    """Return the mean over the last axis, without the lowest and highest quarter (rounded down)."""
    count = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap_interval(games: Sequence[Array]) -> tuple[float, float]:
    """Return the 95% bootstrap interval of the IQM of all runs, stratified by environment.

    `games` holds the scores [runs] of each environment, which are resampled separately. The result
    is NaN if no environment has two runs, since nothing is then known of the spread.
    """
    if max(map(len, games)) < 2:
        return np.nan, np.nan
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(runs, (_RESAMPLES, len(runs))) for runs in games])
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return float(low), float(high)
