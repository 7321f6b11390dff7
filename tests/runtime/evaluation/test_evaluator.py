import numpy as np
import pytest

from rbi.envs.games import probe_spaces
from rbi.runs.packing import unpack
from rbi.runtime.evaluation.evaluator import Evaluator
from rbi.runtime.learner.learner import Learner
from tests.support.building import FLOAT32, config_of
from tests.support.commands import ENVS


def evaluate(game, values):
    config = config_of("ape", values, game)
    algorithm = config.build(probe_spaces(config.game, config.run.env))
    weights = unpack(Learner(config, algorithm, FLOAT32).weights())
    evaluator = Evaluator(config, weights, "greedy", seed_key=0)
    while evaluator.step():
        pass
    return evaluator.episodes


def test_short_episodes_are_not_favoured():
    episodes = evaluate(f"{ENVS}:ShortOrLong", {"eval.episodes": 401})
    assert len(episodes) == 401
    assert np.mean([episode.length for episode in episodes]) == pytest.approx(11, abs=2)


def test_an_endless_episode_is_truncated_and_flagged():
    episodes = evaluate(f"{ENVS}:Endless", {"eval.episodes": 2, "eval.max_frames": 7})
    assert [episode[:3] for episode in episodes] == [(21, 7, True)] * 2


def test_the_realised_return_is_that_of_the_learnt_rewards():
    values = {"eval.episodes": 1, "discount": 0.5, "reward.clip": 1, "network.output_gain": 1e-9}
    (episode,) = evaluate(f"{ENVS}:Countdown", values)
    assert episode.realised_return == pytest.approx(np.mean([1, 1.5, 1.75, 1.875, 1.9375]))
    assert (episode.score, episode.predicted_value) == (15, pytest.approx(0, abs=1e-6))


def test_a_breakout_agent_that_never_serves_still_ends():
    episodes = evaluate("breakout", {"eval.episodes": 1, "eval.max_frames": 400})
    assert episodes[0].capped
    assert episodes[0].length <= 100
