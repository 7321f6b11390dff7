"""A trained policy, for a loop of the user's own."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rbi.envs.base import TimeStep
from rbi.envs.games import find_game, make_single_env, probe_spaces
from rbi.envs.masks import checked_mask
from rbi.envs.single_atari import as_grey_screen
from rbi.envs.spaces import to_arrays, to_env_action
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.launch.saved_agent import SavedAgent


def load_policy(
    source: str | os.PathLike[str],
    checkpoint: str | int = "last",
    *,
    mode: str | None = None,
    seed: int | None = None,
    base_dir: str | os.PathLike[str] | None = None,
    allow_import: bool = False,
) -> "TrainedPolicy":
    """A run's or an exported file's policy, as it is evaluated, on the CPU.

    Args:
        source: A file from `rbi export`, a run's path, or a unique part of its name.
        checkpoint: "last", "best", or the step of a snapshot.
        mode: One of the algorithm's evaluation modes; by default the first.
        seed: For its random choices.
        allow_import: Import the code that a run or file of someone else's names.
    """
    base = Path(base_dir) if base_dir else None
    stored = SavedAgent.find(os.fspath(source), base, str(checkpoint), allow_import)
    return TrainedPolicy(stored.permitted(), mode, seed)


class TrainedPolicy:
    """Plays one environment. It stacks frames, normalises and keeps its memory by itself."""

    def __init__(self, stored: SavedAgent, mode: str | None, seed: int | None) -> None:
        self._config = stored.config
        self._is_atari = find_game(self._config.game).is_atari
        self._spaces = probe_spaces(self._config.game, self._config.run.env)
        rng = np.random.default_rng(seed)
        self._policy = loaded_policy(self._config, self._spaces, stored.weights, mode, rng)
        with closing(self.make_env()) as env:
            self._observation_space, self._action_space = env.observation_space, env.action_space
        self._playing: tuple[PolicyRunner, Array] | None = None

    def make_env(self) -> gymnasium.Env[Any, Any]:
        """A Gymnasium environment like those of training, with the same preprocessing."""
        return make_single_env(self._config.game, self._config.run.env)

    def reset(self) -> None:
        """Call this before each episode."""
        self._playing = None

    def act(self, observation: Any, reward: float = 0.0, action_mask: Any = None) -> Any:
        """The action for an observation, as the environment gives and takes them.

        Args:
            reward: What the last action earned. Only a recurrent policy reads it.
            action_mask: Needed if the environment has one outside its observation.
        """
        if self._is_atari:
            observation = as_grey_screen(observation, self._config.run.env)
        arrays = to_arrays(self._observation_space, observation)
        if self._spaces.actions.masked:
            if isinstance(observation, Mapping) and action_mask is None:
                action_mask = observation.get(MASK)
            if action_mask is None:
                raise RbiError("This policy was trained with an action mask. Pass action_mask=.")
            arrays[MASK] = checked_mask(action_mask, self._spaces.actions, terminated=False)
        seen = {name: values[None] for name, values in arrays.items()}
        if self._playing is None:
            stack = self._config.run.env.stack
            agent = PolicyRunner(self._policy, stack, self._spaces.actions, np.ones(1), seen)
        else:
            (agent, last_action), no = self._playing, np.zeros(1, bool)
            agent.observe(
                last_action, TimeStep(seen, seen, np.array([reward], np.float32), no, no, no)
            )
        action = agent.act().action
        self._playing = agent, action
        return to_env_action(self._action_space, action[0])
