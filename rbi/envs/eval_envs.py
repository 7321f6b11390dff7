"""Environments for evaluation, each of which plays one episode at a time."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rbi.envs.base import Envs, TimeStep
from rbi.envs.games import make_envs
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.envs.settings import EnvSettings
from rbi.envs.vector import VectorEnvs
from rbi.interfaces import Array, Arrays


class SeparateEnvs:
    """E single environments, of which only those that are not finished are stepped.

    A finished one repeats its last result at no cost, so one long episode does not keep the other
    environments running.
    """

    def __init__(self, envs: Sequence[Envs]) -> None:
        self._envs, self.count = envs, len(envs)
        self._last_steps: dict[int, TimeStep] = {}
        self.spaces = self._envs[0].spaces

    def reset(self, seeds: Array) -> Arrays:
        """Reset all environments with `seeds` [E], and return their observations [E, ...]."""
        return _concatenate([env.reset(seeds[i : i + 1]) for i, env in enumerate(self._envs)])

    def step(self, actions: Array, finished: Array) -> TimeStep:
        """Step the environments that are not `finished` [E]. The first call steps them all."""
        for i in np.flatnonzero(~finished).tolist() if self._last_steps else range(self.count):
            self._last_steps[i] = self._envs[i].step(actions[i : i + 1])
        names = {field.name for field in dataclasses.fields(TimeStep)} - {"info", "idle"}
        steps = self._last_steps.values()
        arrays = {name: _concatenate([getattr(step, name) for step in steps]) for name in names}
        info = {i: step.info[0] for i, step in self._last_steps.items() if step.info}
        return TimeStep(**arrays, info=info)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class BatchedEnvs:
    """The E environments of a batched simulator. Those that are finished go on, unobserved."""

    def __init__(self, envs: VectorEnvs) -> None:
        self._envs, self.count, self.spaces = envs, envs.count, envs.spaces
        self.reset, self.close = envs.reset, envs.close

    def step(self, actions: Array, finished: Array) -> TimeStep:
        return self._envs.step(actions)


EvalEnvs: TypeAlias = SeparateEnvs | BatchedEnvs | OneAgentEnvs


def make_eval_envs(game_id: str, count: int, settings: EnvSettings) -> EvalEnvs:
    """Create `count` environments, or as many as a simulator of a fixed size has."""
    first = make_envs(game_id, 1, settings)
    if isinstance(first, OneAgentEnvs):
        return OneAgentEnvs(first.games, count)
    if (simulator := first.simulator) is None:
        return SeparateEnvs([first, *(make_envs(game_id, 1, settings) for _ in range(count - 1))])
    if simulator.is_fixed:
        return BatchedEnvs(VectorEnvs(simulator, settings))
    first.close()
    envs = make_envs(game_id, count, settings)
    assert isinstance(envs, VectorEnvs)
    return BatchedEnvs(envs)


def _concatenate(parts: Sequence[Any]) -> Any:
    """Concatenate arrays, or dicts of arrays, along their first axis."""
    if isinstance(parts[0], Mapping):
        return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)
