import pytest

import rbi
from tests.support.envs import Cue

COMMON = {"network.hidden": [16], "eval.episodes": 100, "eval.every": 10**6}
Q_LEARNER = {"exploration.floor_steps": 4000, "optimiser.lr": 3e-3, "replay_ratio": 12}
SETTINGS = {
    "ape": Q_LEARNER,
    "r2d2": Q_LEARNER | {"network.lstm": 32},
    "rbi_rnn": Q_LEARNER | {"network.lstm": 32},
    "ppo": {"network.lstm": 32, "batch": 512, "epochs": 4, "minibatches": 2, "optimiser.lr": 5e-3},
}


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_only_a_recurrent_agent_names_a_cue_eleven_steps_later(algorithm):
    config = COMMON | SETTINGS[algorithm]
    run = rbi.train(algorithm, Cue, config, preset="quick", steps=12_000, seed=0, serial=True)
    if algorithm == "ape":
        assert abs(run.score) < 0.3  # Chance, within three standard errors.
    else:
        assert run.score > 0.9
