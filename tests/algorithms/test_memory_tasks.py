import pytest

import rbi
from tests.support.envs import Cue

COMMON = {"network.hidden": [16], "eval.episodes": 128, "eval.every": 2048}
Q_LEARNER = {"exploration.decay_steps": 4000, "optimiser.lr": 3e-3, "replay.capacity": 4000}
SETTINGS = {
    "ape": Q_LEARNER,
    "r2d2": Q_LEARNER | {"network.lstm": 32},
    "rbi_rnn": Q_LEARNER | {"network.lstm": 32},
    "ppo": {"network.lstm": 32, "batch": 512, "epochs": 4, "minibatches": 2, "optimiser.lr": 5e-3},
}


def train(algorithm, steps, seed=0):
    def is_solved(evaluation):
        return evaluation.score > 0.9

    config = COMMON | SETTINGS[algorithm]
    return rbi.train(
        algorithm, Cue, config, is_solved, preset="quick", steps=steps, seed=seed, serial=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["r2d2", "rbi_rnn", "ppo"])
def test_a_recurrent_agent_names_a_cue_eleven_steps_later(algorithm):
    assert train(algorithm, 40_000).score > 0.9


@pytest.mark.slow
def test_ape_stays_at_random_play():
    means = train("ape", 20_000).evaluations().groupby("step")["score"].mean()
    assert len(means) == 11
    assert means.abs().max() < 0.36  # Four standard errors.
