"""Maths of actor-critics: actions in [-1, 1], and the TD targets of several critics."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rbi.ops.distributional import ValueDistribution


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Sample SAC's action tanh(mean + std * noise), from [..., A] (Haarnoja et al. 2018).

    Returns:
        The action [..., A] and its log-density [...], both differentiable.
    """
    unsquashed = mean + log_std.exp() * noise
    # log(1 - tanh(u)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
    log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
    return unsquashed.tanh(), log_density.sum(dim=-1)


def saturation(unsquashed: Tensor) -> Tensor:
    """Return the squared distance [...] by which tanh's inputs [..., A] lie outside [-2, 2].

    Out there, tanh passes hardly any gradient.
    """
    return (unsquashed.abs() - 2).relu().square().sum(dim=-1)


def smoothed(action: Tensor, noise: Tensor, limit: float) -> Tensor:
    """Add `noise`, clipped to `limit`, to an action [..., A], as TD3 (Fujimoto et al. 2018)."""
    return (action + noise.clamp(-limit, limit)).clamp(-1, 1)


def lowest(returns: ValueDistribution) -> ValueDistribution:
    """Select, from C critics' distributions [C, B, N], the one [B, N] with the lowest mean."""
    critic = returns.mean.argmin(dim=0)[None, :, None]
    return ValueDistribution(*(part.take_along_dim(critic, dim=0)[0] for part in returns))


def pooled(returns: ValueDistribution) -> ValueDistribution:
    """Return the even mixture [B, C * N] of C critics' distributions [C, B, N]."""
    atoms, probs = (torch.cat(part.unbind(), dim=-1) for part in returns)
    return ValueDistribution(atoms, probs / len(returns.atoms))


def truncated(returns: ValueDistribution, drop: int) -> ValueDistribution:
    """Keep the lowest C * (N - drop) of quantiles [C, B, N], as TQC (Kuznetsov et al. 2020)."""
    atoms = pooled(returns).atoms.sort(dim=-1).values
    return ValueDistribution.uniform(atoms[:, : atoms.shape[-1] - drop * len(returns.atoms)])
