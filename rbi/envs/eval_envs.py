"""Environments for evaluation, which can be stopped one by one as their episodes end."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rbi.envs.base import Envs, TimeStep
from rbi.interfaces import Array, Arrays


class SeparateEnvs:
    """E single environments, of which only those that are not finished are stepped.

    A finished one repeats its last result at no cost, so one long episode does not keep the other
    environments running.
    """

    def __init__(self, make_one: Callable[[], Envs], count: int) -> None:
        self._envs = [make_one() for _ in range(count)]
        self._last_steps: dict[int, TimeStep] = {}
        self.spaces = self._envs[0].spaces

    def reset(self, seeds: Array) -> Arrays:
        """Reset all environments with `seeds` [E], and return their observations [E, ...]."""
        return _concatenate([env.reset(seeds[i : i + 1]) for i, env in enumerate(self._envs)])

    def step(self, actions: Array, finished: Array) -> TimeStep:
        """Step the environments that are not `finished` [E]. Each must be stepped at least once."""
        for i in np.flatnonzero(~finished).tolist():
            self._last_steps[i] = self._envs[i].step(actions[i : i + 1])
        names = [field.name for field in dataclasses.fields(TimeStep) if field.name != "info"]
        steps = self._last_steps.values()
        arrays = {name: _concatenate([getattr(step, name) for step in steps]) for name in names}
        info = {i: step.info[0] for i, step in self._last_steps.items() if step.info}
        return TimeStep(**arrays, info=info)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _concatenate(parts: Sequence[Any]) -> Any:
    """Concatenate arrays, or dicts of arrays, along their first axis."""
    if isinstance(parts[0], Mapping):
        return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)
