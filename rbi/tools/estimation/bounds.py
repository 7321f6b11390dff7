"""Lower bounds on a policy's gain over the logs, and the decision whether to accept it."""

import math
from dataclasses import dataclass

import numpy as np

from rbi.interfaces import Array
from rbi.tools.estimation import estimators
from rbi.tools.estimation.estimators import Episodes

LEAST_EPISODES = 30
"""The bootstrap is not trusted with fewer episodes than this, or fewer effective ones."""
_MOST_UNSUPPORTED = 0.02
"""How often in an episode a policy may be expected to take an action that the logs lack."""
_STANDARD_ERRORS = 3.0
_TAIL_RESAMPLES, _LEAST_RESAMPLES = 20, 1000
_DRAWS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Verdict:
    """What the logs say of one policy. Each gain is over their mean return."""

    gain: float
    """The doubly robust estimate."""
    lower_bound: float
    accepted: bool
    reason: str | None
    """Why the logs can't tell, in which case `lower_bound` is not to be trusted."""
    effective_sample_size: float
    importance_sampling_gain: float
    fitted_q_gain: float


def judge(
    episodes: Episodes,
    ratios: Array,
    q: Array,
    v: Array,
    unseen: Array,
    risk: float,
    return_range: tuple[float, float] | None,
    rng: np.random.Generator,
) -> Verdict:
    """Estimate a policy's gain, and accept it if a lower bound on that is above 0.

    Args:
        episodes: Episodes that neither the policy nor the model was fitted to.
        ratios: [N], π/β of the logged actions.
        q: [N], the model's values of those actions.
        v: [N], its values of the states under π.
        unseen: [N], the probability that π gives to actions that the logs never took.
        risk: The probability that the bound may be wrong with.
        return_range: The lowest and the highest possible return, for the guaranteed bound.
    """
    weights, logged = estimators.importance_weights(episodes, ratios), episodes.returns
    gains = estimators.doubly_robust(episodes, weights, q, v) - logged
    size = estimators.effective_sample_size(weights[episodes.lasts])
    if return_range:
        bound, reason = bernstein_bound(weights[episodes.lasts], logged, return_range, risk), None
    else:
        bound, reason = bootstrap_bound(gains, risk, rng), _doubt(episodes, ratios, unseen, size)
    return Verdict(
        gain=float(gains.mean()),
        lower_bound=bound,
        accepted=reason is None and bound > 0,
        reason=reason,
        effective_sample_size=size,
        importance_sampling_gain=estimators.weighted_per_decision(episodes, weights)
        - logged.mean(),
        fitted_q_gain=float(v[episodes.starts].mean() - logged.mean()),
    )


def bootstrap_bound(values: Array, risk: float, rng: np.random.Generator) -> float:
    """Return an approximate lower bound on the mean of `values` [n], by the bootstrap-t.

    Importance weights give both sides long tails, of which a sample often shows only one. So the
    wider side of the two-sided interval is taken.
    """
    count, mean, spread = len(values), values.mean(), values.std()
    if spread == 0:
        return float(mean)
    resamples = max(math.ceil(_TAIL_RESAMPLES / risk), _LEAST_RESAMPLES)
    block, standardised, statistics = (
        math.ceil(_DRAWS_AT_ONCE / count),
        (values - mean) / spread,
        [],
    )
    for start in range(0, resamples, block):
        drawn = standardised[rng.integers(count, size=(min(block, resamples - start), count))]
        statistics.append(drawn.mean(axis=1) / np.maximum(drawn.std(axis=1), 1e-9))
    ends = np.quantile(np.concatenate(statistics), [risk / 2, 1 - risk / 2])
    return float(mean - spread * np.abs(ends).max())


def bernstein_bound(
    weights: Array, returns: Array, return_range: tuple[float, float], risk: float
) -> float:
    """Return a lower bound on the gain that is wrong with a probability of `risk` at most.

    With w an episode's weight [n] and g its return [n] scaled to [0, 1], (w - 1)·g is an unbiased
    estimate of the gain. Capping w at c can only lower it (Thomas et al. 2015), as can actions that
    β never takes, and puts it in a range of width c. So the empirical Bernstein inequality applies
    (Maurer and Pontil 2009, theorem 4). The caps depend on n alone, and share the `risk`.
    """
    (low, high), count = return_range, len(returns)
    caps = 2.0 ** np.arange(1, max(math.log2(count) / 2, 1) + 1)[:, None]
    gains = (np.minimum(weights, caps) - 1) * (returns - low) / (high - low)
    log_term = math.log(2 * len(caps) / risk)
    deviation = np.sqrt(2 * gains.var(axis=1, ddof=1) * log_term / count)
    bounds = gains.mean(axis=1) - deviation - 7 * caps[:, 0] * log_term / (3 * (count - 1))
    return float((high - low) * max(bounds.max(), -1))


def _doubt(episodes: Episodes, ratios: Array, unseen: Array, effective_size: float) -> str | None:
    """Return why the bootstrap can't be trusted, if there is a reason."""
    count = len(episodes.lengths)
    if count < LEAST_EPISODES:
        return "too few episodes"
    # Where β gives all of π's actions a chance, the ratios have a mean of 1.
    shortfall, noise = (1 - ratios).sum(), math.sqrt(np.square(1 - ratios).sum())
    allowed = _MOST_UNSUPPORTED * count
    if unseen.sum() > allowed or shortfall > max(allowed, _STANDARD_ERRORS * noise):
        return "actions that the logs never took"
    return "the weights collapse" if effective_size < LEAST_EPISODES else None
