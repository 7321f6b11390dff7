import itertools

import numpy as np
import pytest
from scipy.stats import chisquare

from rbi.algorithms.common.exploration import (
    ExplorationSettings,
    apex_epsilon,
    epsilon_greedy,
    sample_actions,
)
from rbi.interfaces import Progress


def test_the_ladder_is_that_of_ape_x_under_a_falling_floor():
    rank, settings = np.array([0, 3 / 7, 1]), ExplorationSettings(decay_steps=100)
    assert apex_epsilon(rank, Progress(100), settings) == pytest.approx([0.4, 0.4**4, 0.4**8])
    assert apex_epsilon(rank, Progress(75), settings) == pytest.approx([0.4, 0.25, 0.25])


def test_actions_are_drawn_by_their_probability():
    actions = sample_actions(np.tile([0.0, 0.2, 0.8, 0.0], (5000, 1)), np.random.default_rng(0))
    assert set(actions) == {1, 2}
    assert chisquare(np.bincount(actions)[1:], [1000, 4000]).pvalue > 0.01


def explored(epsilon, longest, allowed_at, steps=400, count=500):
    """Actions [count, steps] of a policy that always wants action 0."""
    rng, pi = np.random.default_rng(0), np.eye(200)[np.zeros(count, int)]
    action = repeats = np.zeros(count, int)
    actions = []
    for step in range(steps):
        uniform = np.tile(allowed_at(step) / allowed_at(step).sum(), (count, 1))
        chance = np.full(count, epsilon)
        action, repeats, _ = epsilon_greedy(pi, uniform, chance, action, repeats, longest, rng)
        actions.append(action)
    return np.stack(actions, axis=1)


@pytest.mark.parametrize("longest", [1, 20])
def test_the_reported_probabilities_are_those_that_actions_are_drawn_with(longest):
    rng, count = np.random.default_rng(0), 20_000
    pi, uniform = np.tile([0.9, 0.1, 0], (count, 1)), np.full((count, 3), 1 / 3)
    repeats = (np.arange(count) < 1000) * (longest > 1)
    given = pi, uniform, np.full(count, 0.4), np.full(count, 2), repeats * 1
    action, _, probabilities = epsilon_greedy(*given, longest, rng)
    assert (probabilities[np.arange(count), action][repeats] == 1).all()
    assert chisquare(np.bincount(action), probabilities.sum(axis=0)).pvalue > 0.01


@pytest.mark.parametrize("epsilon, longest", [(0.3, 1), (0.3, 20), (0.05, 20), (1, 20), (0, 20)])
def test_epsilon_is_the_share_of_random_steps_however_long_they_are_kept(epsilon, longest):
    actions = explored(epsilon, longest, lambda _: np.arange(200) > 0)
    assert (actions > 0).mean() == pytest.approx(epsilon, rel=0.06)


def test_the_chance_of_keeping_an_action_falls_with_the_square_of_the_steps():
    actions = explored(1, 3, lambda _: np.ones(200), steps=300, count=100)
    lengths = [len(list(run)) for row in actions for _, run in itertools.groupby(row)]
    shares = np.bincount(lengths)[1:4] / len(lengths)
    assert shares == pytest.approx([36 / 49, 9 / 49, 4 / 49], abs=0.01)


def test_an_action_is_not_kept_once_it_is_forbidden():
    actions = explored(1, 20, lambda step: np.arange(200) % 2 == step % 2, steps=10)
    assert (actions % 2 == np.arange(10) % 2).all()
