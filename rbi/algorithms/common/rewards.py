"""From the raw rewards that chunks hold to the rewards that are learnt from."""

import torch
from torch import Tensor

from rbi.interfaces import Array, Arrays, Tensors
from rbi.settings import NonNegative, settings


@settings
class RewardSettings:
    """What the agent learns from, in this order. Logged scores are always raw."""

    clip: NonNegative = 1.0
    """Rewards are held within plus and minus this; 0 is off."""
    log_shape: bool = False
    """Replace r by sign(r) * log(1 + |r|)."""
    per_step: float = 0.0
    """Added to every reward."""
    at_end: float = 0.0
    """Added where the return ends, but not at a time limit."""
    life_ends_return: bool = True
    """A lost life ends the return. The game and its score go on either way."""


def shape_rewards(steps: Tensors, settings: RewardSettings) -> tuple[Tensor, Tensor]:
    """The rewards [T, B] to learn from, and the steps [T, B] at which the return ends."""
    reward, ends = steps["reward"], steps["terminated"]
    if settings.life_ends_return:
        ends = ends | steps["life_lost"]
    if settings.clip:
        reward = reward.clamp(-settings.clip, settings.clip)
    if settings.log_shape:
        reward = reward.sign() * reward.abs().log1p()
    return reward + settings.per_step + settings.at_end * ends, ends


def rewards_and_discounts(
    steps: Arrays, settings: RewardSettings, gamma: float
) -> tuple[Array, Array]:
    """`shape_rewards` on arrays, with a discount of 0 where the return ends."""
    reward, ends = shape_rewards({name: torch.tensor(v) for name, v in steps.items()}, settings)
    return reward.numpy(), gamma * ~ends.numpy()
