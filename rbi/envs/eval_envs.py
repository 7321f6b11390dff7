"""Environments that stop one by one, as those of an evaluation do."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rbi.envs.base import Envs, TimeStep
from rbi.interfaces import Array, Arrays


class SeparateEnvs:
    """A retired one repeats its last outcome for free, so one long game costs only itself."""

    def __init__(self, make_one: Callable[[], Envs], count: int) -> None:
        self._envs = [make_one() for _ in range(count)]
        self._outcomes: dict[int, TimeStep] = {}
        self.spaces = self._envs[0].spaces

    def reset(self, seeds: Array) -> Arrays:
        return _join([env.reset(seeds[i : i + 1]) for i, env in enumerate(self._envs)])

    def step(self, actions: Array, retired: Array) -> TimeStep:
        """Step all but the `retired` [E], each of which must have taken a step before."""
        for i in np.flatnonzero(~retired).tolist():
            self._outcomes[i] = self._envs[i].step(actions[i : i + 1])
        names = [field.name for field in dataclasses.fields(TimeStep) if field.name != "info"]
        arrays = {n: _join([getattr(one, n) for one in self._outcomes.values()]) for n in names}
        info = {i: one.info[0] for i, one in self._outcomes.items() if one.info}
        return TimeStep(**arrays, info=info)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _join(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {name: _join([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)
