"""Actions in [-1, 1], and the targets that several critics give together."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rbi.ops.distributional import ValueDistribution


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """SAC's draw (Haarnoja et al. 2018): tanh(mean + std * noise), each [..., A].

    Returns:
        The action [..., A] and its log-density [...], both differentiable.
    """
    unsquashed = mean + log_std.exp() * noise
    # log(1 - tanh(u)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
    log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
    return unsquashed.tanh(), log_density.sum(dim=-1)


def saturation(unsquashed: Tensor) -> Tensor:
    """How far, squared, actions [..., A] lie where tanh passes hardly any gradient: [...]."""
    return (unsquashed.abs() - 2).relu().square().sum(dim=-1)


def smoothed(action: Tensor, noise: Tensor, limit: float) -> Tensor:
    """TD3's target action [..., A] (Fujimoto et al. 2018): `noise` counts up to `limit`."""
    return (action + noise.clamp(-limit, limit)).clamp(-1, 1)


def lowest(returns: ValueDistribution) -> ValueDistribution:
    """From C critics' returns [C, B, N], the whole [B, N] of the one whose mean is lowest."""
    critic = returns.mean.argmin(dim=0)[None, :, None]
    return ValueDistribution(*(part.take_along_dim(critic, dim=0)[0] for part in returns))


def pooled(returns: ValueDistribution) -> ValueDistribution:
    """The even mixture [B, C * N] of C critics' returns [C, B, N]."""
    atoms, masses = (torch.cat(part.unbind(), dim=-1) for part in returns)
    return ValueDistribution(atoms, masses / len(returns.atoms))


def truncated(returns: ValueDistribution, drop: int) -> ValueDistribution:
    """TQC's target (Kuznetsov et al. 2020): of quantiles [C, B, N], the lowest C * (N - drop)."""
    atoms = pooled(returns).atoms.sort(dim=-1).values
    return ValueDistribution.uniform(atoms[:, : atoms.shape[-1] - drop * len(returns.atoms)])
