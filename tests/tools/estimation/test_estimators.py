"""The estimators and the bounds against naive twins, exact values and SCOPE-RL."""

import json
import math
import statistics
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from rbi.tools.estimation import estimators
from rbi.tools.estimation.bounds import bernstein_bound, bootstrap_bound, judge
from rbi.tools.estimation.estimators import Episodes, importance_weights
from scripts.tabular_mdp import Mdp


def logs(seed, episodes, discount=1.0):
    """Return an MDP, two policies, and beta's episodes as arrays and as lists of (s, a, r)."""
    rng = np.random.default_rng(seed)
    mdp, (beta, pi) = Mdp.random(rng, 5, 3), rng.dirichlet([6] * 3, (2, 5))
    lengths, states, actions, rewards = mdp.play(beta, episodes, rng)
    if discount < 1:
        rewards = rewards + rng.normal(size=len(rewards))  # So that every step has one.
    steps = iter(zip(states, actions, rewards, strict=True))
    listed = [[next(steps) for _ in range(length)] for length in lengths]
    return mdp, beta, pi, Episodes(lengths, rewards, discount), (states, actions), listed


@pytest.mark.parametrize("seed", range(3))
def test_each_estimator_equals_its_naive_twin(seed):
    _, beta, pi, episodes, pairs, listed = logs(seed, 40, discount=0.9)
    pi[1] = [0, 0.5, 0.5]
    q = np.random.default_rng(0).normal(size=pi.shape)

    def weight(episode, time):
        return math.prod(pi[s, a] / beta[s, a] for s, a, _ in episode[: time + 1])

    def recursive(episode):
        if not episode:
            return 0
        (s, a, r), *rest = episode
        return pi[s] @ q[s] + pi[s, a] / beta[s, a] * (r + 0.9 * recursive(rest) - q[s, a])

    def retrace(episode):
        total, trace = episode[0][2], 1
        for k, (s, a, r) in enumerate(episode[1:], start=1):
            total += 0.9**k * trace * pi[s] @ q[s]
            trace *= min(1, pi[s, a] / beta[s, a])
            total += 0.9**k * trace * (r - q[s, a])
        return total

    weighted = sum(
        0.9**t
        * sum(weight(one, t) * one[t][2] for one in listed if t < len(one))
        / sum(weight(one, t) for one in listed)
        for t in range(max(map(len, listed)))
    )
    ratios, values = (pi / beta)[pairs], (pi * q).sum(axis=1)[pairs[0]]
    weights = importance_weights(episodes, ratios)
    assert estimators.weighted_per_decision(episodes, weights) == pytest.approx(weighted)
    found = estimators.doubly_robust(episodes, weights, q[pairs], values)
    assert found == pytest.approx(list(map(recursive, listed)))
    columns = (one[:, None] for one in (np.minimum(ratios, 1), q[pairs], values))
    targets = [retrace(one[t:]) for one in listed for t in range(len(one))]
    assert estimators.retrace_targets(episodes, *columns)[:, 0] == pytest.approx(targets)


def test_the_estimators_agree_with_scope_rl():
    given = json.loads(Path(__file__).with_name("scope-rl.json").read_text())
    pi = np.array(given["evaluation_policy_action_dist"])
    q, taken = np.array(given["state_action_value_prediction"]), (range(len(pi)), given["action"])
    lengths = np.full(len(pi) // given["length"], given["length"])
    episodes = Episodes(lengths, np.array(given["reward"]), given["discount"])
    weights = importance_weights(episodes, pi[taken] / given["pscore"])
    robust = estimators.doubly_robust(episodes, weights, q[taken], (pi * q).sum(axis=1))
    assert robust.mean() == pytest.approx(given["doubly_robust"])
    assert estimators.weighted_per_decision(episodes, weights) == pytest.approx(given["weighted"])


def test_with_many_episodes_they_find_the_exact_value_even_with_a_wrong_model():
    mdp, beta, pi, episodes, pairs, _ = logs(0, 40_000)
    pi = 0.5 * beta + 0.5 * np.eye(3)[mdp.q(beta).argmax(axis=1)]
    weights, q = importance_weights(episodes, (pi / beta)[pairs]), 1 - mdp.q(pi)
    robust = estimators.doubly_robust(episodes, weights, q[pairs], (pi * q).sum(axis=1)[pairs[0]])
    assert mdp.value(pi) - mdp.value(beta) > 0.1
    assert episodes.returns.mean() == pytest.approx(mdp.value(beta), abs=0.01)
    assert robust.mean() == pytest.approx(mdp.value(pi), abs=0.03)
    found = estimators.weighted_per_decision(episodes, weights)
    assert found == pytest.approx(mdp.value(pi), abs=0.03)


def test_the_bootstrap_gives_students_interval_for_normal_values_and_allows_for_skew():
    rng = np.random.default_rng(0)
    values = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    student = -stats.t.ppf(0.975, 199) * stats.sem(values)
    assert bootstrap_bound(values, 0.05, rng) == pytest.approx(student, rel=0.1)
    held = [bootstrap_bound(-rng.exponential(size=30), 0.05, rng) <= -1 for _ in range(400)]
    assert np.mean(held) > 0.95  # Student's bound holds for about 0.93 of these.


def test_the_bernstein_bound_is_maurer_and_pontils_for_the_best_cap():
    rng = np.random.default_rng(0)
    weights, returns = rng.lognormal(-0.5, 1, 256), rng.uniform(-10, 30, 256)

    def theorem_4(cap, delta):
        scaled = [
            ((min(w, cap) - 1) * (g + 10) / 40 + 1) / cap
            for w, g in zip(weights, returns, strict=True)
        ]
        assert 0 <= min(scaled) <= max(scaled) <= 1
        log = math.log(2 / delta)
        margin = math.sqrt(2 * statistics.variance(scaled) * log / 256) + 7 * log / (3 * 255)
        return 40 * (cap * (statistics.mean(scaled) - margin) - 1)

    best = max(theorem_4(cap, 0.05 / 4) for cap in (2, 4, 8, 16))
    assert bernstein_bound(weights, returns, (-10, 30), 0.05) == pytest.approx(best)


@pytest.mark.parametrize(
    "ratios, unseen, reason",
    [
        ([1.5, 0.5] * 500, 0, None),
        ([1.5, 0.5] * 14, 0, "too few episodes"),
        ([100] + [0] * 99, 0, "the weights collapse"),
        ([1.5, 0.5] * 500, 0.03, "actions that the logs never took"),
        ([1.5, 0.1] * 500, 0, "actions that the logs never took"),
    ],
)
def test_it_says_no_when_it_does_not_know(ratios, unseen, reason):
    ratios = np.array(ratios, float)
    episodes, zeros = Episodes(np.ones(len(ratios), int), 1.0 * (ratios > 1)), 0 * ratios
    verdict = judge(
        episodes, ratios, zeros, zeros, zeros + unseen, 0.05, None, np.random.default_rng(0)
    )
    assert (verdict.reason, verdict.accepted) == (reason, reason is None)
    assert verdict.gain > 0.2
    assert verdict.effective_sample_size == pytest.approx(ratios.sum() ** 2 / (ratios @ ratios))


def test_long_episodes_overflow_nothing():
    episodes, zeros = Episodes(np.full(40, 2000), np.ones(80_000)), np.zeros(80_000)
    ratios = np.repeat([2.0, 0.5] * 20, 2000)
    with np.errstate(over="raise", invalid="raise"):
        verdict = judge(episodes, ratios, zeros, zeros, zeros, 0.05, None, np.random.default_rng(0))
    assert not verdict.accepted
    assert np.isfinite([verdict.gain, verdict.lower_bound, verdict.effective_sample_size]).all()
