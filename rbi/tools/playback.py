"""A trained agent that plays to be watched."""

from typing import NamedTuple

import numpy as np

from rbi.envs.base import TimeStep
from rbi.envs.rendering import make_filmed
from rbi.interfaces import Array, PolicyOutput
from rbi.runs.packing import Packed
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.seeds import env_seeds
from rbi.runtime.common.weights import load_weights, loaded_policy
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.system.devices import torch_threads


class Move(NamedTuple):
    """One step of E environments."""

    decision: PolicyOutput
    time_step: TimeStep
    score: Array
    """[E], of the episodes so far, this step included."""


class Playback:
    """It keeps to one core, so as not to slow a run on the same machine."""

    def __init__(self, stored: SavedAgent, count: int, mode: str | None, seed: int | None) -> None:
        config, rng = stored.config, np.random.default_rng(seed)
        game, settings = config.evaluation_game()
        self.envs = make_filmed(game, count, settings)
        self.policy = loaded_policy(config, self.envs.spaces, stored.weights, mode, rng)
        self.weights_step: int = stored.weights.values["steps"]
        self._max_steps = settings.max_frames
        observation = self.envs.reset(env_seeds(rng, count))
        actions = self.envs.spaces.actions
        self._agent = PolicyRunner(
            self.policy, settings.stack, actions, np.ones(count), observation
        )

    @property
    def ran_too_long(self) -> bool:
        """Some environments never end an episode by themselves."""
        return bool((self._agent.length >= self._max_steps).any())

    def load(self, weights: Packed) -> None:
        self.weights_step = load_weights(self.policy, weights).steps

    def step(self) -> Move:
        with torch_threads(1):
            decision = self._agent.act()
        time_step = self.envs.step(decision.action)
        self._agent.observe(decision.action, time_step)
        return Move(decision, time_step, self._agent.score)

    def close(self) -> None:
        self.envs.close()
