"""The measures of scripts/measure_cycling.py."""

import importlib
import itertools

import numpy as np
import pandas as pd
import pytest
from pettingzoo.classic.rps import rps

from tests.support.commands import CHECKOUT


@pytest.fixture
def cycling(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "scripts")
    return importlib.import_module("measure_cycling")


def test_exploitability_is_the_reward_of_the_best_reply_in_the_game_itself(cycling):
    env, rewards = rps.parallel_env(), np.zeros((3, 3))
    for action, reply in itertools.product(range(3), repeat=2):
        env.reset()
        rewards[action, reply] = env.step({"player_0": action, "player_1": reply})[1]["player_1"]
    policies = np.random.default_rng(0).dirichlet(np.ones(3), size=20)
    assert cycling.exploitability(policies) == pytest.approx((policies @ rewards).max(axis=1))


def test_a_summary_counts_each_change_of_action_and_scores_the_second_half(cycling):
    # Rock, paper, scissors and rock each beat the one before. Then scissors loses to rock.
    policies = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.6, 0.2, 0.2], [0.5, 0.2, 0.3], [0.2, 0.2, 0.6]]
    summary = cycling.summarise(pd.DataFrame(policies, columns=["rock", "paper", "scissors"]))
    expected = {"exploitability": (0.4 + 0.2 + 0.4) / 3, "to the winner": 3, "to the loser": 1}
    assert summary.to_dict() == pytest.approx(expected)
