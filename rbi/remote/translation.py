"""What a thin client sends, checked against the run's spaces and put as an actor needs it."""

from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.config.config import Config
from rbi.envs.base import TimeStep
from rbi.envs.games import make_single_env, probe_spaces
from rbi.envs.gym import info_numbers
from rbi.envs.masks import checked_mask
from rbi.envs.spaces import to_arrays, to_env_action
from rbi.errors import RbiError
from rbi.interfaces import MASK, OBSERVATION, Array, Arrays, not_finite
from rbi.remote.wire import Step


class Translator:
    def __init__(self, config: Config) -> None:
        self.spaces = probe_spaces(config.game, config.run.env)
        with closing(make_single_env(config.game, config.run.env)) as env:
            self._observation_space, self._action_space = env.observation_space, env.action_space
        self._info_keys = config.run.env.info_keys

    def observation(self, sent: Arrays, terminated: bool) -> Arrays:
        """[1, ...] of each part."""
        with np.errstate(over="ignore"):
            value = _rebuilt(self._observation_space, sent, OBSERVATION)
            arrays = to_arrays(self._observation_space, value)
        _require_finite(arrays)
        if self.spaces.actions.masked:
            mask = sent.get(f"{OBSERVATION}/{MASK}", sent.get(MASK))
            arrays[MASK] = checked_mask(mask, self.spaces.actions, terminated)
        return {name: values[None] for name, values in arrays.items()}

    def time_step(self, reached: Arrays, step: Step) -> TimeStep:
        with np.errstate(over="ignore"):
            reward = np.array([step.reward], np.float32)
        _require_finite({"reward": reward})
        terminated = np.array([step.terminated])
        truncated, info = step.truncated & ~terminated, info_numbers(step.info, self._info_keys)
        return TimeStep(
            reached, reached, reward, terminated, truncated, np.zeros(1, bool), {0: info}
        )

    def action(self, action: Array) -> Array:
        """From [1, ...], in the environment's own space."""
        return np.asarray(to_env_action(self._action_space, action[0]))


def _rebuilt(space: spaces.Space[Any], sent: Arrays, name: str) -> Any:
    """The inverse of `wire.as_arrays`."""
    if isinstance(space, spaces.Dict):
        return {key: _rebuilt(part, sent, f"{name}/{key}") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if name in sent and sent[name].shape[:1] == (len(space),):  # Its parts are of one shape.
            sent = {f"{name}/{i}": np.asarray(part) for i, part in enumerate(sent[name])}
        return tuple(_rebuilt(part, sent, f"{name}/{i}") for i, part in enumerate(space))
    if (value := sent.get(name)) is None:
        raise RbiError(f"The run needs an {name} in {space}, but got {', '.join(sent) or 'none'}.")
    if value.shape != space.shape or value.dtype.kind not in "biuf":
        raise RbiError(
            f"The {name} has shape {value.shape} and type {value.dtype}, but the run takes numbers "
            f"of shape {space.shape}. Make the two agree."
        )
    if space.dtype is None or space.dtype.kind == "f":
        return value
    with np.errstate(invalid="ignore"):
        whole = value.astype(space.dtype)
    if not (whole == value).all() or not (isinstance(space, spaces.Box) or space.contains(whole)):
        raise RbiError(f"The {name} has to hold whole numbers that lie in {space}.")
    return whole[()]


def _require_finite(arrays: Arrays) -> None:
    if name := not_finite(arrays):
        raise RbiError(f"The {name} holds NaN or infinity. Send numbers that a float32 can hold.")
