"""Any Gymnasium environment, stepped in a plain loop."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from rbi.envs.base import Outcome
from rbi.envs.spaces import action_spec, observation_specs, to_arrays, to_env_action
from rbi.errors import RbiError
from rbi.interfaces import Array, Arrays, Spaces


class GymEnvs:
    """Gymnasium's own vector environments are not used: their restarts insert a false step."""

    def __init__(self, make: Callable[[], gymnasium.Env[Any, Any]], count: int) -> None:
        self._envs = [make() for _ in range(count)]
        self._observation_space = self._envs[0].observation_space
        self._action_space = self._envs[0].action_space
        self.spaces = Spaces(
            observation_specs(self._observation_space), action_spec(self._action_space)
        )

    def reset(self, seeds: Array) -> Arrays:
        pairs = zip(self._envs, seeds.tolist(), strict=True)
        return _stack([self._convert(env.reset(seed=seed)[0]) for env, seed in pairs])

    def step(self, actions: Array) -> Outcome:
        count = len(self._envs)
        reward = np.zeros(count, np.float32)
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        reached, observation = [], []
        for i, env in enumerate(self._envs):
            action = to_env_action(self._action_space, actions[i])
            value, reward[i], terminated[i], truncated[i], _ = env.step(action)
            reached.append(self._convert(value))
            done = terminated[i] or truncated[i]
            observation.append(self._convert(env.reset()[0]) if done else reached[-1])
        _require_finite("reward", reward)
        return Outcome(
            reached=_stack(reached),
            observation=_stack(observation),
            reward=reward,
            terminated=terminated,
            truncated=truncated & ~terminated,
            life_lost=np.zeros(count, bool),
        )

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _convert(self, value: Any) -> Arrays:
        return to_arrays(self._observation_space, value)


def _stack(observations: Sequence[Arrays]) -> Arrays:
    stacked = {name: np.array([one[name] for one in observations]) for name in observations[0]}
    for name, values in stacked.items():
        _require_finite(name, values)
    return stacked


def _require_finite(name: str, values: Array) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise RbiError(
            f"The environment's {name} holds NaN or infinity. Make it return finite numbers."
        )
