"""An actor-critic with one number to see and one to choose, and no environment."""

import numpy as np
import torch

from rbi.interfaces import EXPLORE, ActionSpec, Batch, ObservationSpec, Progress, Spaces
from tests.support.building import FLOAT32, config_of

SPACES = Spaces({"observation": ObservationSpec((1,), "float32")}, ActionSpec(1, "Box"))


def steps(reward, terminated=False, action=0.0):
    """A batch of one-step windows, all in the state 0."""
    reward = torch.as_tensor(reward, dtype=torch.float32)
    both = torch.ones(2, len(reward), dtype=torch.bool)
    fields = {
        "observation": torch.zeros(2, len(reward), 1, 1),
        "action": torch.as_tensor(action).float().reshape(-1, 1).expand(2, len(reward), 1),
        "reward": reward.expand(2, -1),
        "terminated": both & torch.as_tensor(terminated),
        "life_lost": ~both,
        "valid": both,
        "weight": torch.ones(len(reward)),
    }
    return Batch.from_fields(fields)


class Bare:
    def __init__(self, algorithm, values=()):
        torch.manual_seed(0)
        plain = {"value.scale": "none", "network.normalise": "never"}
        plain |= {"policy.update_every": 1} if algorithm == "sac" else {}
        values = {"network.hidden": [32, 32], "n_step": 1, **plain, **dict(values)}
        config = config_of(algorithm, values)
        self.settings, self.algorithm = config.agent, config.build(SPACES)
        self.trainer = self.algorithm.trainer(FLOAT32)

    def play(self, mode=EXPLORE, count=1, steps=1, length=10**9, updates=1):
        """The outputs of `count` environments, in episodes of `length` that only show 0."""
        policy = self.algorithm.policy(mode, FLOAT32, np.random.default_rng(0))
        policy.load(self.trainer.weights(), Progress(updates=updates))
        state, outputs = policy.initial_state((np.arange(count) + 0.5) / count), []
        for step in range(steps):
            first = np.full(count, step % length == 0)
            obs = {"observation": np.zeros((count, 1, 1), np.float32), "first": first}
            outputs.append(policy.act(obs, state))
            state = outputs[-1].state
        return outputs

    def actions(self, count, steps=1, **more):
        """[steps, count], as actors choose them."""
        return np.array([one.action[:, 0] for one in self.play(EXPLORE, count, steps, **more)])
