"""The vectorised interface for Gymnasium environments, which are stepped one after another."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from rbi.envs.base import TimeStep
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask, find_mask
from rbi.envs.conversion.observations import observation_specs, to_arrays
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array, Arrays, Spaces, not_finite


class GymEnvs:
    """Implements `Envs` with `count` environments from `make`, like a DummyVecEnv.

    Gymnasium's own vector environments are not used, because their autoreset inserts a step that
    never happened.
    """

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], count: int, settings: EnvSettings
    ) -> None:
        self._envs = [make() for _ in range(count)]
        self._info_keys = settings.info_keys
        self._read_mask = find_mask(self._envs[0]) if settings.action_mask else None
        self._observation_space = self._envs[0].observation_space
        masked = self._read_mask is not None
        self._actions = ActionCodec(self._envs[0].action_space, settings, masked)
        self.spaces = Spaces(
            observation_specs(self._observation_space),
            self._actions.spec,
        )

    def reset(self, seeds: Array) -> Arrays:
        pairs = zip(self._envs, seeds.tolist(), strict=True)
        return _stack([self._convert(env, *env.reset(seed=seed)) for env, seed in pairs])

    def step(self, actions: Array) -> TimeStep:
        count = len(self._envs)
        reward = np.zeros(count, np.float32)
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        final_observation, observation, episode_infos = [], [], {}
        for i, env in enumerate(self._envs):
            action = self._actions.to_env(actions[i])
            value, reward[i], terminated[i], truncated[i], info = env.step(action)
            final_observation.append(self._convert(env, value, info, terminated[i]))
            if terminated[i] or truncated[i]:
                episode_infos[i] = info_numbers(info, self._info_keys)
            observation.append(
                self._convert(env, *env.reset()) if i in episode_infos else final_observation[-1]
            )
        _require_finite({"reward": reward})
        return TimeStep(
            final_observation=_stack(final_observation),
            observation=_stack(observation),
            reward=reward,
            terminated=terminated,
            truncated=truncated & ~terminated,
            life_lost=np.zeros(count, bool),
            info=episode_infos,
        )

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _convert(
        self,
        env: gymnasium.Env[Any, Any],
        value: Any,
        info: Mapping[str, Any],
        terminated: bool = False,
    ) -> Arrays:
        """Convert an observation to named arrays, with its action mask if there is one."""
        arrays = to_arrays(self._observation_space, value)
        if self._read_mask:
            mask = self._read_mask(env, value, info)
            arrays[MASK] = checked_mask(mask, self._actions, terminated)
        return arrays


def info_numbers(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    """Return the values of `keys` in `info` as floats.

    A value that is missing or not finite is left out, and so is logged as NaN.
    """
    numbers = {}
    for key in filter(info.__contains__, keys):
        try:
            numbers[key] = np.asarray(info[key], float).item()
        except (TypeError, ValueError) as error:
            raise RbiError(
                f"info[{key!r}] is {info[key]!r}, but env.info_keys logs single numbers. "
                "Make it one, or leave the key out."
            ) from error
    return {key: number for key, number in numbers.items() if math.isfinite(number)}


def _stack(observations: Sequence[Arrays]) -> Arrays:
    """Stack E observations into arrays [E, ...], and check that they are finite."""
    stacked = {name: np.array([obs[name] for obs in observations]) for name in observations[0]}
    _require_finite(stacked)
    return stacked


def _require_finite(arrays: Arrays) -> None:
    if name := not_finite(arrays):
        raise RbiError(
            f"The environment's {name} holds NaN or infinity. Make it return finite numbers."
        )
