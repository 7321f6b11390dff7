"""What sets one Q-learner apart from another. The defaults are double Q-learning."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from rbi.algorithms.common.rewards import shape_rewards
from rbi.algorithms.common.value_losses import KINDS, ValueTransform
from rbi.algorithms.q_learning.settings import QSettings
from rbi.interfaces import Array, Arrays, Progress, Tensors
from rbi.networks.heads import DuelingHead, Head
from rbi.networks.network import HeadFactory
from rbi.networks.settings import NetworkSettings
from rbi.ops.distributional import ValueDistribution
from rbi.ops.improvement import greedy
from rbi.ops.returns import NStep, n_step_return


@dataclass(frozen=True)
class Bootstrap:
    """The networks' outputs [L, B, ...] at the steps that the targets bootstrap from."""

    online: Tensors
    target: Tensors
    returns: ValueDistribution
    """[L, B, A, N], the target network's, in the units of the rewards."""
    place: Tensor
    """[L, B], those steps' places in the window."""


class QRule:
    """Stateless, so that actors and the learner apply the very same rule."""

    eval_modes: tuple[str, ...] = ("greedy",)

    def __init__(self, settings: QSettings) -> None:
        self.settings = settings
        self.units = ValueTransform(settings.rescale_eps if settings.rescale_values else None)
        self.values = KINDS[settings.value.kind](settings.value, self.units, settings.loss)

    @property
    def online_bootstrap_heads(self) -> Collection[str]:
        """The online network's heads that `bootstrap` reads."""
        return ("q",) if self.settings.double else ()

    def heads(self, actions: int) -> dict[str, HeadFactory]:
        noise = self.settings.noisy_scale * self.settings.noisy

        def body(size: int, settings: NetworkSettings, atoms: int) -> nn.Module:
            if self.settings.dueling:
                return DuelingHead(size, settings, actions, atoms, noise)
            return Head(size, settings, actions * atoms, noise=noise)

        return {"q": lambda size, settings: self.values.head(partial(body, size, settings), size)}

    def policy(self, outputs: Tensors, mode: str) -> Tensor:
        """Action probabilities [..., A] before exploration."""
        return greedy(outputs["q"])

    def stored_fields(self, pi: Array) -> Arrays:
        """What an actor stores of the policy `pi` [E, A] that it followed."""
        return {}

    def explores(self, score: Array, rank: Array, progress: Progress) -> Array | bool:
        """Whether the ladder applies in environments whose episodes stand at `score` [E]."""
        return True

    def n_step(self, steps: Tensors) -> NStep:
        reward, ends = shape_rewards(steps, self.settings.reward)
        return n_step_return(
            reward, ends, steps["valid"], self.settings.discount, self.settings.n_step
        )

    def bootstrap(self, later: Bootstrap, steps: Tensors) -> ValueDistribution:
        """The returns [L, B, M] that follow the n rewards."""
        chooser = later.online if self.settings.double else later.target
        return later.returns.of_action(chooser["q"].argmax(dim=-1))

    def acting_value(self, q: Tensor, steps: Tensors) -> Tensor:
        """The value [T, B] that action values `q` [T, B, A] give to the stored steps' states."""
        return q.amax(dim=-1)

    def priority(self, error: Tensor, value: Tensor) -> Tensor:
        """The priority [L, B] of steps with this TD error and state value."""
        return error.abs() + self.settings.replay.priority_floor

    def window_priority(self, error: Tensor, value: Tensor, valid: Tensor) -> Tensor:
        """The priority [B] of windows, from their valid steps [L, B] alone."""
        priority = torch.where(valid, self.priority(error, value), 0)
        mean = priority.sum(dim=0) / valid.sum(dim=0).clamp(min=1)
        return mean.lerp(priority.amax(dim=0), self.settings.sequence.priority_mix)

    def extra_loss(self, outputs: Tensors, steps: Tensors) -> tuple[Tensor, Tensors]:
        """A weighted loss [L, B] on top of the TD loss, and metrics [L, B] to log."""
        return torch.zeros_like(steps["reward"]), {}
