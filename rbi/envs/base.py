"""The vectorised interface that every kind of environment implements."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.simulator import Simulator
from rbi.interfaces import Array, Arrays, Spaces


@dataclass(frozen=True)
class TimeStep:
    """The result of one step in each of E environments.

    Every array is [E, ...]. Rewards are not clipped or scaled, and frames are not stacked.
    """

    final_observation: Arrays
    """The observation that the action led to. Where the episode ended, it is its last."""
    observation: Arrays
    """The observation to act on next. Where the episode ended, it is the new episode's first."""
    reward: Array
    terminated: Array
    truncated: Array
    """Whether the episode was cut off, for example by a time limit. Never true with
    `terminated`."""
    life_lost: Array
    """Whether an Atari life was lost without ending the game."""
    info: Mapping[int, dict[str, float]] = field(default_factory=dict)
    """The values of `env.info_keys`, for each environment whose episode ended."""
    idle: Array | None = None
    """Only from a simulator that spends a step on each reset: the environments that did so now.
    They took no step, and `observation` is their new episode's first. Unless this is None, an
    episode that ended has not restarted yet, so the next action there is ignored."""

    @property
    def restarted(self) -> Array:
        """Where `observation` is the first of a new episode."""
        return self.done if self.idle is None else self.idle

    @cached_property
    def done(self) -> Array:
        return self.terminated | self.truncated

    def step_fields(self) -> Arrays:
        """Return the fields that a chunk stores of this step, besides the observation."""
        return {"reward": self.reward, "terminated": self.terminated, "life_lost": self.life_lost}


class Envs(Protocol):
    """E environments that step together and reset automatically, like SB3's VecEnv."""

    spaces: Spaces

    @property
    def observation_codec(self) -> ObservationCodec | None:
        """How the observations are read; None for Atari, whose frames need no conversion."""

    @property
    def simulator(self) -> Simulator | None:
        """The user's batched simulator that the environments are part of, if there is one."""

    def reset(self, seeds: Array) -> Arrays:
        """Reset all environments with `seeds` [E], and return their observations [E, ...]."""

    def step(self, actions: Array) -> TimeStep:
        """Take `actions` [E, ...], and reset each environment whose episode ends."""

    def set_attribute(self, name: str, value: Any) -> None:
        """Set an attribute of every environment, or raise RbiError if they have no such one."""

    def close(self) -> None:
        """Release the environments' resources."""
