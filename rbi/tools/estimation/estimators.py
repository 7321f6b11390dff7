"""Estimators of a policy π's mean return, from episodes of a behaviour policy β.

Arrays [N] hold the steps of all n episodes, one episode after another. Nothing follows an episode's
last step, so the return that is estimated is the one within the logs' own time limit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rbi.interfaces import Array

_LARGEST_WEIGHT = 1e100
"""Weights are kept below this, so that their squares are finite."""


@dataclass(frozen=True)
class Episodes:
    """The lengths [n] and the rewards [N] of logged episodes, and the discount of their returns."""

    lengths: Array
    rewards: Array
    discount: float = 1.0

    @cached_property
    def starts(self) -> Array:
        """The index [n] of each episode's first step."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def lasts(self) -> Array:
        """The index [n] of each episode's last step."""
        return self.starts + self.lengths - 1

    @cached_property
    def times(self) -> Array:
        """Each step's number [N] within its episode, from 0."""
        return np.arange(len(self.rewards)) - self.starts.repeat(self.lengths)

    @cached_property
    def returns(self) -> Array:
        """Each episode's return [n]."""
        return self.discounted_sums(self.rewards)

    def discounted_sums(self, values: Array) -> Array:
        """Return each episode's discounted sum [n] of `values` [N]."""
        return np.add.reduceat(self.discount**self.times * values, self.starts, dtype=float)

    def later_steps(self, backwards: bool = False) -> Iterator[Array]:
        """Yield the indices of the steps at time 1, then of those at time 2, and so on."""
        times = range(1, self.lengths.max())
        for time in reversed(times) if backwards else times:
            yield self.starts[self.lengths > time] + time

    def steps_of(self, chosen: Array) -> Array:
        """Return the indices of the steps of the `chosen` episodes."""
        lengths = self.lengths[chosen]
        return np.arange(lengths.sum()) + (self.lasts[chosen] + 1 - lengths.cumsum()).repeat(
            lengths
        )

    def subset(self, chosen: Array) -> "Episodes":
        return Episodes(self.lengths[chosen], self.rewards[self.steps_of(chosen)], self.discount)


def importance_weights(episodes: Episodes, ratios: Array) -> Array:
    """Return the products [N] of the `ratios` π/β [N], from the start of each step's episode."""
    weights = np.minimum(ratios, _LARGEST_WEIGHT, dtype=float)
    for steps in episodes.later_steps():
        weights[steps] = np.minimum(weights[steps - 1] * weights[steps], _LARGEST_WEIGHT)
    return weights


def weighted_per_decision(episodes: Episodes, weights: Array) -> float:
    """Return the weighted per-decision importance sampling estimate (Precup et al. 2000).

    Each time's rewards are averaged with that time's weights. An episode that has ended keeps its
    last weight, and has rewards of 0. The estimate is biased, but consistent.
    """
    ended = np.bincount(episodes.lengths, weights[episodes.lasts]).cumsum()[:-1]
    totals = (np.bincount(episodes.times, weights) + ended)[episodes.times]
    shares = np.divide(weights, totals, out=np.zeros(len(weights)), where=totals > 0)
    return float(episodes.discounted_sums(shares * episodes.rewards).sum())


def doubly_robust(episodes: Episodes, weights: Array, q: Array, v: Array) -> Array:
    """Return each episode's doubly robust estimate [n] (Jiang and Li 2016).

    It is unbiased for any model that was fitted to other episodes, and a good one lowers its
    variance. `q` [N] is the model's value of the logged action, and `v` [N] its value under π.
    """
    before = np.where(episodes.times > 0, np.roll(weights, 1), 1)
    return episodes.discounted_sums(weights * (episodes.rewards - q) + before * v)


def retrace_targets(episodes: Episodes, traces: Array, q: Array, v: Array) -> Array:
    """Return Retrace's targets [N, P] for Q (Munos et al. 2016), for P policies at once.

    All arguments are [N, P]. With `traces` of min(1, π/β), their fixed point is π's Q, as that of
    one-step targets is, but each carries rewards back over many steps.
    """
    targets = np.zeros(q.shape) + episodes.rewards[:, None]
    for steps in episodes.later_steps(backwards=True):
        value = v[steps] + traces[steps] * (targets[steps] - q[steps])
        targets[steps - 1] += episodes.discount * value
    return targets


def effective_sample_size(weights: Array) -> float:
    """Return how many equally weighted episodes would be worth as much as these `weights` [n]."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if np.square(weights).any() else 0.0
