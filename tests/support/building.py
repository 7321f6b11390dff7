"""Algorithms and learners, built without a run."""

import numpy as np
import torch

from rbi.config.overrides import Override
from rbi.config.resolve import new_config
from rbi.envs.games import find_game
from rbi.interfaces import EXPLORE, Batch, Hardware, ObservationSpec, Progress, Spaces
from rbi.runtime.common.weights import to_tensors
from rbi.runtime.learner.learner import Learner
from tests.support.experience import FOUR_ACTIONS, ScriptedEnvs, play

ATARI_FRAMES = {"frame_skip": 4, "height": 84, "width": 84}
FLOAT32 = Hardware(torch.device("cpu"), torch.float32)

SHORT_SEQUENCES = {"sequence.length": 4, "sequence.overlap": 2, "sequence.burn_in": 2}


def config_of(algorithm, values=(), game="CartPole-v1", preset="quick"):
    overrides = [Override(key, value, "test") for key, value in {"seed": 0, **dict(values)}.items()]
    return new_config(algorithm, find_game(game), preset, overrides)


def batch_of(fields):
    """A trainer's batch, from arrays that are named as a replay buffer names them."""
    return Batch.from_fields(to_tensors(fields))


class Bench:
    """A learner, and an actor with its first weights, on scripted environments."""

    def __init__(
        self,
        algorithm,
        values=(),
        images=False,
        actions=FOUR_ACTIONS,
        dtype=None,
        device=FLOAT32.device,
    ):
        self.actions, self.hardware = actions, Hardware(device, dtype or FLOAT32.dtype)
        small = {"network.hidden": [16], "network.convolutions": [[4, 4, 4]]}
        self.config = config_of(algorithm, small | dict(values))
        spec = ObservationSpec((16, 16), "uint8") if images else ObservationSpec((1,), "float32")
        self.algorithm = self.config.build(Spaces({"observation": spec}, actions))
        self.learner = self.new_learner()
        self.envs = ScriptedEnvs(3, np.random.default_rng(0), images)
        self.policy = self.algorithm.policy(EXPLORE, self.hardware, np.random.default_rng(1))
        self.policy.load(self.learner.trainer.weights(), Progress())

    def new_learner(self):
        return Learner(self.config, self.algorithm, self.hardware)

    def chunks(self, count, steps=10, first_stream=0):
        stack = self.config.run.env.stack
        return play(
            self.envs,
            self.policy,
            self.algorithm.batch_spec,
            stack,
            [steps] * count,
            first_stream,
            self.actions,
        )
