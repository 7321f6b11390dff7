"""The vectorised interface for Gymnasium environments, which are stepped one after another."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from rbi.envs.attributes import set_attribute
from rbi.envs.base import TimeStep
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask, find_mask
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.conversion.steps import checked_flags, checked_rewards, unpack_reset, unpack_step
from rbi.envs.settings import EnvSettings
from rbi.envs.simulator import Simulator
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array, Arrays, Spaces

_Copy: TypeAlias = tuple[list[Any], Any]
"""A copy of one observation, and of its action mask if there is one."""


class GymEnvs:
    """Implements `Envs` with `count` environments from `make`, like a DummyVecEnv.

    It truncates episodes at `env.max_frames`.
    """

    simulator: Simulator | None = None

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], count: int, settings: EnvSettings
    ) -> None:
        self._envs = [make() for _ in range(count)]
        self._info_keys = settings.info_keys
        self._lengths = np.zeros(count, np.int64)
        is_limited = settings.version > 1
        self._max_steps = settings.max_frames / settings.frame_skip if is_limited else math.inf
        self.observation_codec = ObservationCodec(self._envs[0].observation_space, settings)
        self._read_mask = find_mask(self._envs[0]) if settings.action_mask else None
        masked = self._read_mask is not None
        self._actions = ActionCodec(self._envs[0].action_space, settings, masked)
        self.spaces = Spaces(self.observation_codec.specs, self._actions.spec)

    def reset(self, seeds: Array) -> Arrays:
        self._lengths[:] = 0
        pairs = zip(self._envs, seeds.tolist(), strict=True)
        return self._encode([self._reset_one(env, seed) for env, seed in pairs])

    def step(self, actions: Array) -> TimeStep:
        # Values are copied as they come, and are checked and converted together.
        copies, results = [], []
        for env, action in zip(self._envs, actions, strict=True):
            result = unpack_step(env.step(self._actions.to_env(action)))
            copies.append(self._copy(env, result[0], result[4]))
            results.append(result[1:])
        rewards, terminations, truncations, infos = zip(*results, strict=True)
        reward, terminated = checked_rewards(rewards), checked_flags(terminations, "terminated")
        self._lengths += 1
        truncated = checked_flags(truncations, "truncated") | (self._lengths >= self._max_steps)
        observation = final_observation = self._encode(copies, terminated)
        ended = (terminated | truncated).nonzero()[0].tolist()
        episode_infos = {i: info_numbers(infos[i], self._info_keys) for i in ended}
        if ended:
            self._lengths[ended] = 0
            observation = {name: values.copy() for name, values in final_observation.items()}
            firsts = self._encode([self._reset_one(self._envs[i]) for i in ended])
            for name, first in firsts.items():
                observation[name][ended] = first
        return TimeStep(
            final_observation=final_observation,
            observation=observation,
            reward=reward,
            terminated=terminated,
            truncated=truncated & ~terminated,
            life_lost=np.zeros(len(self._envs), bool),
            info=episode_infos,
        )

    def set_attribute(self, name: str, value: Any) -> None:
        if self.simulator:
            self.simulator.set_attribute(name, value)
        else:
            for env in self._envs:
                set_attribute(env, name, value)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset_one(self, env: gymnasium.Env[Any, Any], seed: int | None = None) -> _Copy:
        return self._copy(env, *unpack_reset(env.reset() if seed is None else env.reset(seed=seed)))

    def _copy(self, env: gymnasium.Env[Any, Any], value: Any, info: Mapping[str, Any]) -> _Copy:
        """Copy an observation and its action mask, since an environment may reuse its arrays."""
        mask = copy.deepcopy(self._read_mask(env, value, info)) if self._read_mask else None
        return self.observation_codec.copy(value), mask

    def _encode(self, copies: Sequence[_Copy], terminated: Array | None = None) -> dict[str, Array]:
        """Check and convert N observations to arrays [N, ...], with their action masks."""
        arrays = self.observation_codec.encode_copies([observation for observation, _ in copies])
        if self._read_mask:
            ends = np.zeros(len(copies), bool) if terminated is None else terminated
            pairs = zip(copies, ends, strict=True)
            arrays[MASK] = np.array([checked_mask(m, self._actions, e) for (_, m), e in pairs])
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
