"""What the hooks of an `Algorithm` are given. Each family of algorithms adds fields of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rbi.errors import RbiError
from rbi.interfaces import OBSERVATION, Batch, Progress, Tensors

OWN = "own"
"""The prefix of what belongs to a user's class, in weights, checkpoints and stored steps."""


class Reset(Protocol):
    def __call__(self, module: nn.Module, keep: float = 0.0) -> None: ...


@dataclass(frozen=True, kw_only=True)
class UpdateContext:
    """The learner's networks, and how far the run has come."""

    network: Any
    """The online network, or an actor-critic's policy network. Call it as `network(inputs)`."""
    target_network: Any
    """Its target network, or None if the base has none."""
    critics: Any = None
    """An actor-critic's critics. Call them as `critics(inputs, action)`."""
    target_critics: Any = None
    """Their target network."""
    progress: Progress
    """The run's `steps`, its `updates`, and the `fraction` of it that is done."""
    reset: Reset
    """`reset(module, keep=0.0)` sets a module's weights to `keep` times the old ones plus the rest
    times newly initialised ones. Target networks follow, and with 0 the optimiser starts anew."""


@dataclass(frozen=True, kw_only=True)
class ActingStep:
    """What E environments show before an action is chosen. Each tensor is [E, ...], on the CPU."""

    observations: Tensors
    """The raw observation [E, *shape, stack] by part, with the newest frame last."""
    outputs: Tensors
    """The network's outputs by head, and its `features`."""
    first: Tensor
    """Whether this is the first observation of an episode."""
    last_action: Tensor
    """The action that led here, which is 0 at an episode's start, as is `last_reward`."""
    last_reward: Tensor
    """The reward of that action."""
    state: dict[str, Tensor]
    """Each environment's state, from `initial_state`. Change its entries or replace them."""
    explores: bool
    """True in actors, and false in evaluation."""
    progress: Progress
    """How far the run had come when the weights were published."""


def observations_of(inputs: Tensors) -> dict[str, Tensor]:
    """Return the parts of the observation among a network's inputs."""
    return {name: v for name, v in inputs.items() if name.partition("/")[0] == OBSERVATION}


@dataclass(frozen=True)
class Windows:
    """A batch's windows, and the steps [L, B] in them that a hook is about."""

    batch: Batch
    """Its `inputs` start at the first step, without any burn-in."""
    time: Tensor
    window: Tensor
    prepare: Callable[[Tensors], Tensors]
    reach: int
    """How many steps ahead a hook may look."""

    def at(self, values: Tensor, ahead: int = 0) -> Tensor:
        """Select from `values` [T, B, ...] so many steps later, or at their end if it is sooner."""
        return values[(self.time + ahead).clamp(max=len(values) - 1), self.window]

    def raw_inputs(self, ahead: int) -> dict[str, Tensor]:
        return {name: self.at(values, ahead) for name, values in self.batch.inputs.items()}


@dataclass(frozen=True)
class StepAhead:
    """The k-th step from each step, with the observation that it led to. k = 1 is the step itself.

    Each tensor is [time, batch, ...].
    """

    _windows: Windows
    _k: int

    @property
    def action(self) -> Tensor:
        """The action of that step."""
        return self._windows.at(self._windows.batch.action, self._k - 1)

    @property
    def reward(self) -> Tensor:
        """Its reward, as the environment gave it."""
        return self._windows.at(self._windows.batch.reward, self._k - 1)

    @property
    def terminated(self) -> Tensor:
        """Whether it terminated the episode."""
        return self._windows.at(self._windows.batch.terminated, self._k - 1)

    @cached_property
    def valid(self) -> Tensor:
        """Whether the episode and the batch hold that step. If not, the rest is arbitrary."""
        windows, valid = self._windows, self._windows.batch.valid
        so_far = torch.stack([windows.at(valid, ahead) for ahead in range(self._k)])
        return so_far.all(dim=0) & (windows.time + self._k <= len(valid))

    @cached_property
    def observations(self) -> Tensors:
        """The raw observation that it led to."""
        return observations_of(self._windows.raw_inputs(self._k))

    @cached_property
    def inputs(self) -> Tensors:
        """That observation as the network's inputs."""
        return self._windows.prepare(self._windows.raw_inputs(self._k))


@dataclass(frozen=True, kw_only=True)
class Steps(UpdateContext):
    """What every hook knows of the steps of a batch. Each tensor is [time, batch, ...]."""

    _windows: Windows = field(repr=False)

    @property
    def observations(self) -> Tensors:
        """The raw observation [..., *shape, stack] by part, with the newest frame last."""
        return observations_of(self._windows.raw_inputs(0))

    @property
    def action(self) -> Tensor:
        """The action that was taken. For a Q-learner it is an index into `q`."""
        return self._windows.at(self._windows.batch.action)

    @property
    def valid(self) -> Tensor:
        """False in padding, and at an episode's last observation, where there is no step."""
        return self._windows.at(self._windows.batch.valid)

    @property
    def stored(self) -> Tensors:
        """What `observe_step` returned when the action was chosen."""
        extras = self._windows.batch.extras
        own = {n.removeprefix(f"{OWN}/"): v for n, v in extras.items() if n.startswith(f"{OWN}/")}
        return {name: self._windows.at(values) for name, values in own.items()}

    def ahead(self, k: int) -> StepAhead:
        """Return the k-th step from each of these. `ahead(1).inputs` is the next observation."""
        if not 1 <= k <= self._windows.reach:
            raise RbiError(
                f"steps.ahead({k}) is not in the batch. Count from 1, and give your class a method "
                f"`future_steps` that returns {max(k, 1)} or more."
            )
        return StepAhead(self._windows, k)


@dataclass(frozen=True, kw_only=True)
class RewardSteps(Steps):
    """What `change_rewards` is given: every step whose reward enters a return."""

    reward: Tensor
    """The step's own reward, after the `reward.*` settings."""

    @cached_property
    def inputs(self) -> Tensors:
        """The observation as the network's inputs."""
        return self._windows.prepare(self._windows.raw_inputs(0))


@dataclass(frozen=True, kw_only=True)
class LossSteps(Steps):
    """What every loss is given."""

    inputs: Tensors
    """The observation as the network read it, by part: stacked, normalised and augmented."""
    outputs: Tensors
    """The network's outputs by name, with gradients."""
    features: Tensor
    """The features that the base's main head read, with gradients."""
    loss: Tensor
    """The loss so far: the base's, with the changes of the classes below this one."""
