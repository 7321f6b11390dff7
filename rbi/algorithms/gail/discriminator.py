"""GAIL's discriminator, its loss, and the reward that it gives."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rbi.algorithms.gail.settings import GailSettings
from rbi.interfaces import Hardware, Spaces, Tensors
from rbi.networks.core import encoded_action
from rbi.networks.heads import Head
from rbi.networks.network import Network


class Discriminator(nn.Module):
    """Maps steps [T, B, ...] to the log-odds [T, B] that they are the expert's."""

    def __init__(
        self, settings: GailSettings, spaces: Spaces, stack: int, hardware: Hardware
    ) -> None:
        super().__init__()
        own = replace(
            settings.network,
            hidden=(),
            lstm=0,
            head_hidden=settings.discriminator.hidden,
            activation="tanh",
        )
        self._actions = spaces.actions
        self.network = Network(spaces, stack, own, {"features": nn.Identity}, hardware)
        size = self.network.feature_sizes["features"] + spaces.actions.size
        self.judge = Head(size, own, 1, gain=1).to(hardware.device)

    def forward(self, steps: Tensors) -> Tensor:
        features = self.network(self.network.prepare(steps))["features"].float()
        action = encoded_action(steps["action"], self._actions)
        return self.judge(torch.cat([features, action], dim=-1))[..., 0]


def discriminator_loss(expert: Tensor, agent: Tensor, entropy_weight: float) -> Tensor:
    """Return the cross-entropy of log-odds [N], with the expert as 1, less an entropy bonus."""
    both = torch.cat([expert, agent])
    entropy = softplus(both) - both * both.sigmoid()
    return softplus(-expert).mean() + softplus(agent).mean() - entropy_weight * entropy.mean()


def imitation_reward(
    log_odds: Tensor, terminated: Tensor, ending_log_odds: Tensor | None, gamma: float
) -> Tensor:
    """Return -log(1 - D) for steps [T, B], times 1 - gamma so that a value is a mean reward.

    A step that terminates also earns all that follows in an absorbing state with the given
    log-odds (Kostrikov et al. 2019).
    """
    reward = (1 - gamma) * softplus(log_odds)
    if ending_log_odds is None:
        return reward
    return reward + terminated * gamma * softplus(ending_log_odds)
