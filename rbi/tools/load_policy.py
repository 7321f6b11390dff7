"""`rbi.load_policy`: a trained policy for use in the user's own loop."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rbi.envs.base import TimeStep
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.games import find_game, make_single_env, probe_spaces
from rbi.envs.suites.single_atari import to_greyscale_frame
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.launch.objects import reference_to
from rbi.runtime.launch.saved_agent import SavedAgent


def load_policy(
    source: str | os.PathLike[str],
    checkpoint: str | int = "last",
    *,
    game: Any = None,
    mode: str | None = None,
    seed: int | None = None,
    base_dir: str | os.PathLike[str] | None = None,
    allow_import: bool = False,
) -> "TrainedPolicy":
    """Load a trained policy from a run or an exported file. It runs on the CPU.

    The policy acts as it does in evaluation, without training's exploration.

    Args:
        source: A file written by `rbi export`, a run's path, or a unique part of a run's name.
        checkpoint: Which of a run's weights to load: "last", "best", or the step of a snapshot.
        game: The environment, as `rbi.train` takes it. Needed only if the run was trained on an
            object, such as a lambda, in another process.
        mode: One of the algorithm's evaluation modes. By default, its first.
        seed: The seed for the policy's random choices. By default they differ on each load.
        base_dir: Where to look up a run's name. By default $RBI_BASE_DIR, or else ~/data/rbi.
        allow_import: Allow importing the Python code that another user's run or file names, such as
            a custom environment or algorithm.

    Returns:
        The policy, with the methods `make_env`, `reset` and `act`.

    Raises:
        RbiError: If the source, checkpoint or mode does not exist, the weights are damaged, or the
            source names another user's code and `allow_import` is False.

    Example:
        ```python
        policy = rbi.load_policy("demo", "best")
        env = policy.make_env()
        observation, info = env.reset()
        policy.reset()
        reward, done = 0.0, False
        while not done:
            action = policy.act(observation, reward)
            observation, reward, terminated, truncated, info = env.step(action)
            done = terminated or truncated
        ```
    """
    base = Path(base_dir) if base_dir else None
    saved = SavedAgent.find(os.fspath(source), base, str(checkpoint), allow_import)
    saved = saved.permitted()
    if game is not None:
        game_id = find_game(reference_to(game)).id
        saved = replace(saved, config=replace(saved.config, game=game_id))
    return TrainedPolicy(saved, mode, seed)


class TrainedPolicy:
    """A trained policy that acts in one environment. `load_policy` creates it.

    It stacks frames, normalises observations and carries its recurrent hidden state by itself.
    """

    def __init__(self, saved: SavedAgent, mode: str | None, seed: int | None) -> None:
        self._config = saved.config
        self._is_atari = find_game(self._config.game).is_atari
        self._spaces = probe_spaces(self._config.game, self._config.run.env)
        rng = np.random.default_rng(seed)
        self._policy = loaded_policy(self._config, self._spaces, saved.weights, mode, rng)
        with closing(self.make_env()) as env:
            self._observation_codec = ObservationCodec(env.observation_space, self._config.run.env)
            masked = self._spaces.actions.masked
            self._actions = ActionCodec(env.action_space, self._config.run.env, masked)
        self._episode: tuple[PolicyRunner, Array] | None = None  # With the last action.

    def make_env(self) -> gymnasium.Env[Any, Any]:
        """Create a Gymnasium environment with the same settings and preprocessing as in training.

        Returns:
            A single environment, not a vector of them. The caller closes it.
        """
        return make_single_env(self._config.game, self._config.run.env)

    def reset(self) -> None:
        """Clear the frame stack and the hidden state. Call this before each episode."""
        self._episode = None

    def act(self, observation: Any, reward: float = 0.0, action_mask: Any = None) -> Any:
        """Choose the action for an observation. Call this once for each step, in order.

        Args:
            observation: One observation as the environment returns it, without a batch axis. For
                Atari, Gymnasium's raw colour screen works too.
            reward: The reward of the previous action. Only a recurrent policy uses it.
            action_mask: Which actions are allowed. Needed if the policy was trained with a mask and
                the observation does not contain it.

        Returns:
            An action in the environment's own action space, ready for `env.step`.

        Raises:
            RbiError: If the policy needs an action mask, and that is missing or invalid.
        """
        if self._is_atari:
            observation = to_greyscale_frame(observation, self._config.run.env)
        inputs = self._observation_codec.encode([observation])
        if self._spaces.actions.masked:
            if isinstance(observation, Mapping) and action_mask is None:
                action_mask = observation.get(MASK)
            if action_mask is None:
                raise RbiError("This policy was trained with an action mask. Pass action_mask=.")
            inputs[MASK] = checked_mask(action_mask, self._actions, terminated=False)[None]
        if self._episode is None:
            stack = self._config.run.env.stack
            runner = PolicyRunner(self._policy, stack, self._spaces.actions, np.ones(1), inputs)
        else:
            runner, last_action = self._episode
            rewards, false = np.array([reward], np.float32), np.zeros(1, bool)
            runner.observe(last_action, TimeStep(inputs, inputs, rewards, false, false, false))
        action = runner.act().action
        self._episode = runner, action
        return self._actions.to_env(action[0])
