"""The batched interface that every kind of environment is put behind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from rbi.interfaces import Array, Arrays, Spaces


@dataclass(frozen=True)
class TimeStep:
    """What followed an action in each of E environments; every array is [E, ...] and raw."""

    final_observation: Arrays
    """The observation that the action led to: the episode's last, where it ended."""
    observation: Arrays
    """The observation to act on: a new episode's first, where one ended."""
    reward: Array
    terminated: Array
    truncated: Array
    life_lost: Array
    info: Mapping[int, dict[str, float]] = field(default_factory=dict)
    """The values of `env.info_keys`, for each environment whose episode ended."""

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated

    def step_fields(self) -> Arrays:
        """What a chunk holds of it, beside the observation."""
        return {"reward": self.reward, "terminated": self.terminated, "life_lost": self.life_lost}


class Envs(Protocol):
    """E environments that step together and restart by themselves."""

    spaces: Spaces

    def reset(self, seeds: Array) -> Arrays: ...

    def step(self, actions: Array) -> TimeStep: ...

    def close(self) -> None: ...
