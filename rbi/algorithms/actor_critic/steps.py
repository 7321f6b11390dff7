"""What a user's hooks are given when the base is an actor-critic."""

from dataclasses import dataclass

from torch import Tensor

from rbi.algorithms.extension.steps import LossSteps
from rbi.interfaces import Tensors
from rbi.ops.distributional import ValueDistribution


@dataclass(frozen=True, kw_only=True)
class CriticSteps(LossSteps):
    """What `change_target` and `loss` are given with an actor-critic as the base.

    `outputs`, `features`, `value`, `target` and `loss` are those of the critics, with shape
    [critics, batch, ...]. The rest are [1, batch, ...]. With `value.scale`, `loss` is that of the
    values divided by the output `q/scale`.
    """

    next_inputs: Tensors
    """The network's inputs n steps later."""
    reward: Tensor
    """The discounted sum of the n rewards."""
    discount: Tensor
    """γⁿ, or 0 if the episode terminated."""
    target_distribution: ValueDistribution
    """The TD target as atoms and their probabilities."""

    @property
    def value(self) -> Tensor:
        """Each critic's Q-value of the action that was taken."""
        return self.outputs["q"][..., 0]

    @property
    def target(self) -> Tensor:
        """The mean of the TD target."""
        return self.target_distribution.mean.expand_as(self.value)


@dataclass(frozen=True, kw_only=True)
class ActorSteps(LossSteps):
    """What `change_policy_loss` is given. `outputs` and `features` are the policy network's."""

    policy_action: Tensor
    """The action in [-1, 1] that the policy takes now, with gradients."""
    log_prob: Tensor | None
    """Its log-density, unless the policy is deterministic."""
    value: Tensor
    """The critics' value of it, which the policy maximises."""
