"""Conversion between a thin client's values and the batched arrays that an actor uses."""

from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.config.config import Config
from rbi.envs.base import TimeStep
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.conversion.steps import checked_rewards
from rbi.envs.games import make_single_env, probe_spaces
from rbi.envs.gym import info_numbers
from rbi.errors import RbiError
from rbi.interfaces import MASK, OBSERVATION, Array, Arrays
from rbi.remote.wire import Step


class Translator:
    """Validates what a client sends against the run's spaces, and converts it for an actor."""

    def __init__(self, config: Config) -> None:
        self.spaces = probe_spaces(config.game, config.run.env)
        with closing(make_single_env(config.game, config.run.env)) as env:
            self._observation_space = env.observation_space
            masked = self.spaces.actions.masked
            self._actions = ActionCodec(env.action_space, config.run.env, masked)
        self._observation_codec = ObservationCodec(self._observation_space, config.run.env)
        if not _has_text_keys(self._actions.space):
            raise RbiError(
                f"Thin clients get a Dict action's keys as text, but {self._actions.space} has "
                "others. Make its keys strings, or use a Tuple."
            )
        self._info_keys = config.run.env.info_keys

    def observation(self, received: Arrays, terminated: bool) -> Arrays:
        """Return the observation as arrays [1, ...], with its action mask if the run has one."""
        value = _unflatten(self._observation_space, received, OBSERVATION)
        arrays = self._observation_codec.encode([value])
        if self.spaces.actions.masked:
            is_observed = isinstance(value, dict) and MASK in value
            mask = value[MASK] if is_observed else received.get(MASK)
            arrays[MASK] = checked_mask(mask, self._actions, terminated)[None]
        return arrays

    def time_step(self, observation: Arrays, step: Step) -> TimeStep:
        """Return a client's step as the `TimeStep` of one environment."""
        reward, terminated = checked_rewards([step.reward]), np.array([step.terminated])
        truncated, info = step.truncated & ~terminated, info_numbers(step.info, self._info_keys)
        return TimeStep(
            observation, observation, reward, terminated, truncated, np.zeros(1, bool), {0: info}
        )

    def action(self, action: Array) -> Any:
        """Convert the policy's action [1, ...] to the environment's own action space."""
        return self._actions.to_env(action[0])


def _has_text_keys(space: spaces.Space[Any]) -> bool:
    """Return whether every key of the Dicts in a space is a string."""
    if isinstance(space, spaces.Dict):
        return all(isinstance(key, str) and _has_text_keys(part) for key, part in space.items())
    return not isinstance(space, spaces.Tuple) or all(map(_has_text_keys, space.spaces))


def _unflatten(space: spaces.Space[Any], received: Arrays, name: str) -> Any:
    """Rebuild a value of `space` from flat arrays: `wire.as_arrays` in reverse."""
    if isinstance(space, spaces.Dict):
        return {key: _unflatten(part, received, f"{name}/{key}") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if name in received and received[name].shape[:1] == (len(space),):
            # Parts of equal shape arrive stacked in one array.
            received = {f"{name}/{i}": np.asarray(part) for i, part in enumerate(received[name])}
        return tuple(_unflatten(part, received, f"{name}/{i}") for i, part in enumerate(space))
    if (value := received.get(name)) is None and space.shape is not None:  # Text is left out.
        names = ", ".join(received) or "none"
        raise RbiError(f"The run needs an {name} in {space}, but got {names}.")
    return value
