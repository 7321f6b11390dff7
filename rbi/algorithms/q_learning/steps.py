"""What a user's hooks are given when the base is a Q-learner."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from rbi.algorithms.extension.steps import LossSteps
from rbi.algorithms.q_learning.batch import QBatch, burn_in, unroll
from rbi.algorithms.q_learning.rule import QLoss, QRule
from rbi.interfaces import Tensors
from rbi.ops.distributional import ValueDistribution
from rbi.ops.values import of_action


@dataclass(frozen=True, kw_only=True)
class QSteps(LossSteps):
    """What `change_target` and `loss` are given with a Q-learner as the base.

    `outputs` has `q` and your own heads. A distributional head adds `q/atoms`, and either
    `q/logits` or `q/fractions`. With `rescale_values`, `q`, `value`, `target` and `loss` are in
    rescaled units. With `value.scale`, `loss` is that of the values divided by `q/scale`.
    """

    reward: Tensor
    """The discounted sum of the n rewards."""
    discount: Tensor
    """γⁿ, or 0 if the episode terminated."""
    target_distribution: ValueDistribution
    """The TD target as atoms and their probabilities, in the units of the rewards."""
    _rule: QRule = field(repr=False)
    _batch: QBatch = field(repr=False)
    _result: QLoss = field(repr=False)

    @property
    def value(self) -> Tensor:
        """The Q-value of the action that was taken."""
        return torch.where(self.valid, of_action(self.outputs["q"], self.action), self.target)

    @property
    def target(self) -> Tensor:
        """The mean of the TD target."""
        return self._rule.transform.forward(self.target_distribution.mean)

    @cached_property
    def target_outputs(self) -> Tensors:
        """The target network's outputs at these steps."""
        network, batch = self.target_network, self._batch
        return unroll(network, batch, burn_in(network, batch), with_next=False)[0]

    @cached_property
    def next_outputs(self) -> Tensors:
        """The online network's outputs n steps later, without gradients."""
        if self.outputs.keys() <= self._result.next_outputs.keys():
            return self._result.next_outputs
        network, batch = self.network, self._batch
        with torch.no_grad():
            if "first" not in batch.raw.inputs:
                return network(batch.next_inputs)
            return unroll(network, batch, burn_in(network, batch), with_next=True)[1]

    @property
    def next_target_outputs(self) -> Tensors:
        """The target network's outputs n steps later."""
        return self._batch.next_target_outputs

    def q_values(self, outputs: Tensors) -> Tensor:
        """Return the Q-values [..., A] that the agent acts by, from any network's outputs.

        They are in the units of the rewards, and include each further value head's share.
        """
        return self._rule.q_values(outputs)

    def distribution(self, outputs: Tensors) -> ValueDistribution:
        """Return each action's distribution of returns [..., A, N]. A plain Q-value is one atom."""
        return self._rule.values.distribution(outputs)

    def _towards(self, target: ValueDistribution) -> Self:
        loss = self._rule.values.loss(self.outputs, self.action, target)
        return replace(self, target_distribution=target, loss=loss)

    later, target_later = property(lambda self: self.next_outputs), next_target_outputs
