"""The networks of an actor-critic, as one module that the learner publishes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from rbi.algorithms.actor_critic.settings import ActorCriticSettings
from rbi.algorithms.common.value_losses import VALUE_KINDS
from rbi.algorithms.extension.extension import Extension
from rbi.interfaces import Hardware, Spaces, Tensors, ValueHead
from rbi.networks.actor_heads import SdeHead, SquashedHead
from rbi.networks.critics import Critics
from rbi.networks.heads import Head
from rbi.networks.network import HeadFactory, Network
from rbi.networks.scaled_head import ScaledHead
from rbi.ops.values import ValueTransform

MEAN, LOG_STD, FEATURES = "gaussian", "gaussian/log_std", "gaussian/features"
"""The actor's outputs. `MEAN` is not yet squashed."""
_FIRST_NOISE_GAIN = 0.1


class Model(nn.Module):
    """The policy network, `actor`, and its `critics`."""

    noise_gain: Tensor
    """Parameter noise: the deviation on the weights for each unit that the actions should move."""

    def __init__(
        self,
        settings: ActorCriticSettings,
        spaces: Spaces,
        stack: int,
        hardware: Hardware,
        extension: Extension,
    ) -> None:
        super().__init__()
        self.settings, self.actions = settings, spaces.actions.size
        self.values = VALUE_KINDS[settings.value.kind](
            settings.value, ValueTransform(), settings.loss
        )
        heads = extension.add_heads({MEAN: self._head()}, self.actions, value_head=None)
        self.actor = extension.build_modules(
            Network(spaces, stack, settings.network, heads, hardware)
        )
        layers = replace(
            settings.network, hidden=settings.critics.hidden or settings.network.hidden
        )
        count = settings.critics.count
        self.critics = Critics(
            self.actor, self.actions, count, layers, self.values.head, extension.value_heads
        )
        self.register_buffer("noise_gain", torch.tensor(_FIRST_NOISE_GAIN, device=hardware.device))

    @property
    def value_scale(self) -> Tensor | float:
        """The size of reward that the critics' layers and the policy's loss count as 1."""
        head = self.critics.head
        return head.scale if isinstance(head, ScaledHead) else 1.0

    def head_weight(self, name: str) -> Tensor:
        """Return a parameter of the policy head."""
        return self.actor.heads[MEAN].get_parameter(name)

    def value(self, inputs: Tensors, action: Tensor, heads: Mapping[str, ValueHead]) -> Tensor:
        """Return the Q-value [1, B] that the policy maximises, of `action` [1, B, A].

        It includes the share of each of these further value `heads`.
        """
        outputs, guide = self.critics(inputs, action), self.settings.critics.guide
        q = outputs["q"][..., 0]
        for name, head in heads.items():
            q = q + head.weight * outputs[name][..., 0]
        if guide == "first":
            return q[:1]
        return q.amin(dim=0, keepdim=True) if guide == "lowest" else q.mean(dim=0, keepdim=True)

    def _head(self) -> HeadFactory:
        policy, temperature = self.settings.policy, self.settings.entropy.temperature
        if policy.kind == "deterministic":
            return partial(Head, outputs=self.actions)
        if policy.kind == "gaussian":
            return partial(SquashedHead, actions=self.actions, temperature=temperature)
        return partial(
            SdeHead, actions=self.actions, temperature=temperature, log_std=policy.sde_log_std
        )
