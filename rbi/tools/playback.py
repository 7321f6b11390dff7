"""Playback of a trained agent in rendered environments, for `rbi play` and the viewer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbi.envs.base import TimeStep
from rbi.envs.rendering import make_rendered_envs
from rbi.interfaces import Array, PolicyOutput
from rbi.runs.packing import Packed
from rbi.runtime.common.global_random import GlobalRandomState
from rbi.runtime.common.opponents import SavedOpponent, set_opponents
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.seeds import env_seeds
from rbi.runtime.common.weights import load_weights, loaded_policy
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.system.devices import torch_threads


class PlaybackStep(NamedTuple):
    """The policy's output and the result of one step of E environments."""

    output: PolicyOutput
    time_step: TimeStep
    score: Array
    """[E] each episode's score so far, including this step."""


class Playback:
    """Steps `count` rendered environments with a saved agent's evaluation policy.

    It uses one torch thread, so as not to slow down a run on the same machine.
    """

    def __init__(
        self,
        saved: SavedAgent,
        count: int,
        mode: str | None,
        seed: int | None,
        opponents: Sequence[SavedOpponent] = (),
    ) -> None:
        config, rng = saved.config, np.random.default_rng(seed)
        game, settings = config.evaluation_game()
        self._global_random = GlobalRandomState(rng.spawn(1)[0])
        with self._global_random:
            self.envs = make_rendered_envs(game, count, settings)
        seeds = env_seeds(rng, count)
        self.policy = loaded_policy(config, self.envs.spaces, saved.weights, mode, rng)
        set_opponents(self.envs, config, self.policy, rng, opponents)
        with self._global_random, torch_threads(1):
            observation = self.envs.reset(seeds)
        self.mode = mode or config.build(self.envs.spaces).eval_modes[0]
        self.weights_step: int = saved.weights.values["steps"]
        self._max_steps = settings.max_frames
        actions = self.envs.spaces.actions
        self._runner = PolicyRunner(
            self.policy, settings.stack, actions, np.ones(count), observation
        )

    @property
    def ran_too_long(self) -> bool:
        """Whether an episode has reached the frame limit. Some environments never end one."""
        return bool((self._runner.length >= self._max_steps).any())

    def load(self, weights: Packed) -> None:
        """Switch to other weights, without restarting the episodes."""
        self.weights_step = load_weights(self.policy, weights).steps

    def step(self) -> PlaybackStep:
        """Take one step in every environment."""
        with torch_threads(1):
            output = self._runner.act()
        with self._global_random, torch_threads(1):
            time_step = self.envs.step(output.action)
        self._runner.observe(output.action, time_step)
        return PlaybackStep(output, time_step, self._runner.score)

    def close(self) -> None:
        self.envs.close()
