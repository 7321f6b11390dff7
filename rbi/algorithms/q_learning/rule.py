"""What a Q-learner has to define, and what all of them share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from rbi.algorithms.common.value_losses import VALUE_KINDS
from rbi.algorithms.q_learning.batch import QBatch
from rbi.algorithms.q_learning.settings import QSettings
from rbi.interfaces import Array, Arrays, Progress, Tensors, ValueHead
from rbi.networks.heads import DuelingHead, Head
from rbi.networks.network import HeadFactory, Network
from rbi.networks.settings import NetworkSettings
from rbi.ops.distributional import ValueDistribution
from rbi.ops.losses import sequence_priority
from rbi.ops.returns import tree_backup
from rbi.ops.values import ValueTransform, of_action


@dataclass(frozen=True)
class QLoss:
    """A Q-learner's losses on a batch, and what they were computed from. All are [L, B, ...]."""

    outputs: Tensors
    next_outputs: Tensors
    td_target: ValueDistribution
    """In the units of the rewards."""
    q_loss: Tensor
    """Before importance weights."""
    weighted_policy_loss: Tensor | float = 0.0
    metrics: Tensors = field(default_factory=dict)


class QRule(ABC):
    """A Q-learner's heads, policy, loss and priorities, for the settings of one point in a run.

    It has no state, so actors and the learner apply the very same rule.
    """

    def __init__(self, settings: QSettings, value_heads: Mapping[str, ValueHead]) -> None:
        self.settings, self.value_heads = settings, value_heads
        self.transform = ValueTransform(settings.rescale_eps * settings.rescale_values)
        self.values = VALUE_KINDS[settings.value.kind](
            settings.value, self.transform, settings.loss
        )

    @property
    def eval_modes(self) -> tuple[str, ...]:
        return ("greedy",)

    @property
    def next_heads(self) -> Collection[str]:
        """The online network's heads that the loss reads at the bootstrap state."""
        return ()

    @abstractmethod
    def loss(self, online: Network, batch: QBatch, weight: Tensor) -> QLoss:
        """Compute the losses of a batch whose importance weights are `weight` [B]."""

    @abstractmethod
    def next_policy(self, batch: QBatch, next_outputs: Tensors) -> Tensor:
        """Return the policy [L, B, A] that the TD target takes at the bootstrap state."""

    @abstractmethod
    def policy(self, outputs: Tensors, mode: str) -> Tensor:
        """Return the action probabilities [..., A], before epsilon-greedy exploration."""

    @abstractmethod
    def state_value(self, q: Tensor, extras: Tensors) -> Tensor:
        """Return the value [T, B] of stored steps' states, given their Q-values [T, B, A]."""

    @abstractmethod
    def step_priority(self, td_error: Tensor, value: Tensor) -> Tensor:
        """Return the priority [L, B] of steps with this TD error and state value."""

    def heads(self, actions: int) -> dict[str, HeadFactory]:
        """Return the factories of the network's heads, by the names of their outputs."""
        noise = self.settings.noisy_scale * self.settings.noisy

        def body(size: int, settings: NetworkSettings, atoms: int) -> nn.Module:
            if self.settings.dueling:
                return DuelingHead(size, settings, actions, atoms, noise)
            return Head(size, settings, actions * atoms, noise=noise)

        return {"q": lambda size, settings: self.values.head(partial(body, size, settings), size)}

    def extras(self, pi: Array) -> Arrays:
        """Return what an actor stores of the policy `pi` [E, A] that it followed."""
        return {}

    def explores(self, score: Array, rank: Array, progress: Progress) -> Array | bool:
        """Return whether epsilon-greedy applies in episodes whose scores so far are `score` [E]."""
        return True

    def q_values(self, outputs: Tensors) -> Tensor:
        """Return Q [..., A] in the units of the rewards, plus any further value heads' shares."""
        q = self.transform.inverse(outputs["q"])
        for name, head in self.value_heads.items():
            q = q + head.weight * outputs[name]
        return q

    def with_traces(
        self, target: ValueDistribution, batch: QBatch, next_outputs: Tensors
    ) -> ValueDistribution:
        """Extend the n-step TD targets [L, B, N] of sequences by tree backup, if it is on."""
        decay, n = self.settings.sequence.trace_decay, self.settings.n_step
        if not decay or len(batch.valid) <= n:
            return target
        action, later = (
            batch.action[n:],
            torch.arange(n, len(batch.valid), device=batch.valid.device),
        )
        probability = of_action(self.next_policy(batch, next_outputs)[:-n], action)
        next_q = of_action(self.values.distribution(batch.next_target_outputs).mean[:-n], action)
        in_episode = batch.valid[n:] & (batch.bootstrap_index[:-n] == later[:, None])
        trace = decay * batch.discount[:-n] * probability * in_episode
        correction = tree_backup(target.mean, next_q, trace)
        return target._replace(atoms=target.atoms + correction[..., None])

    def priority(self, td_error: Tensor, value: Tensor, valid: Tensor) -> Tensor:
        """Return the replay priority [B] of windows, from their valid steps [L, B]."""
        eta = self.settings.sequence.priority_mix
        return sequence_priority(self.step_priority(td_error, value), valid, eta)
