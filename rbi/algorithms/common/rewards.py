"""Turns the raw rewards that chunks hold into the rewards that are learnt from."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rbi.interfaces import Array, Arrays, Batch
from rbi.networks.scaled_head import ScaledHead
from rbi.settings import NonNegative, settings


@settings
class RewardSettings:
    """How rewards are changed for training, in this order. Logged scores are always raw."""

    clip: NonNegative = 1.0
    """Clip rewards to plus and minus this; 0 is off."""
    log_shape: bool = False
    """Replace each reward r by sign(r) * log(1 + |r|)."""
    per_step: float = 0.0
    """Add this to every reward."""
    at_end: float = 0.0
    """Add this to the last reward of a return, but not at a time limit."""
    life_ends_return: bool = True
    """Treat a lost life as terminal for the return. The episode and its score go on either way."""


def shape_rewards(
    reward: Tensor, terminated: Tensor, life_lost: Tensor, settings: RewardSettings
) -> tuple[Tensor, Tensor]:
    """Return the rewards to learn from, and whether the return ends at each step. All are [...]."""
    ends = terminated | life_lost if settings.life_ends_return else terminated
    if settings.clip:
        reward = reward.clamp(-settings.clip, settings.clip)
    if settings.log_shape:
        reward = reward.sign() * reward.abs().log1p()
    return reward + settings.per_step + settings.at_end * ends, ends


def shaped_rewards(batch: Batch, settings: RewardSettings) -> tuple[Tensor, Tensor]:
    """Return a batch's rewards [T, B] as `reward.*` shapes them, and where returns end."""
    return shape_rewards(batch.reward, batch.terminated, batch.life_lost, settings)


def rewards_and_discounts(
    steps: Arrays, settings: RewardSettings, gamma: float
) -> tuple[Array, Array]:
    """Apply `shape_rewards` to raw steps. The discount is gamma, or 0 where the return ends."""
    reward, ends = _shaped_rows(steps, settings)
    return reward.numpy(), gamma * ~ends.numpy()


def observe_rewards(rows: Arrays, settings: RewardSettings, heads: Sequence[ScaledHead]) -> None:
    """Update the scale of each of `heads` with the shaped rewards of a chunk's `rows`."""
    if heads:
        rewards = _shaped_rows(rows, settings)[0][torch.tensor(~rows["first"])]
        for head in heads:
            head.observe(rewards)


def _shaped_rows(rows: Arrays, settings: RewardSettings) -> tuple[Tensor, Tensor]:
    reward, terminated, life_lost = (
        torch.tensor(rows[name]) for name in ("reward", "terminated", "life_lost")
    )
    return shape_rewards(reward, terminated, life_lost, settings)
