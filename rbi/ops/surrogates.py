"""PPO's losses (Schulman et al. 2017). All tensors have one shape, and so do the losses."""

import torch
from torch import Tensor


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Minus the clipped objective. Gradients go to `log_ratio`, of the new policy over the old."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """Half the squared error; with `clip`, no less than that of a value held near `old_value`."""
    loss = (value - target).square()
    if clip:
        held = value.clamp(old_value - clip, old_value + clip)
        loss = loss.maximum((held - target).square())
    return 0.5 * loss
