"""Distributions of returns, and the losses that fit one to another."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class ValueDistribution(NamedTuple):
    """Point `masses` at `atoms`, each [..., N]. A plain value is one atom."""

    atoms: Tensor
    masses: Tensor

    @classmethod
    def uniform(cls, atoms: Tensor) -> "ValueDistribution":
        return cls(atoms, atoms.new_full((), 1 / atoms.shape[-1]).expand_as(atoms))

    @property
    def mean(self) -> Tensor:
        return (self.atoms * self.masses).sum(dim=-1)

    def of_action(self, action: Tensor) -> "ValueDistribution":
        """From [..., A, N], that of `action` [...]."""
        return ValueDistribution(*(atoms_of_action(part, action) for part in self))

    def under(self, pi: Tensor) -> "ValueDistribution":
        """From [..., A, N], the mixture [..., A * N] that the policy `pi` [..., A] makes."""
        return ValueDistribution(self.atoms.flatten(-2), (pi[..., None] * self.masses).flatten(-2))

    def after(self, reward: Tensor, discount: Tensor) -> "ValueDistribution":
        """The Bellman backup; `reward` and `discount` are [...]."""
        return ValueDistribution(reward[..., None] + discount[..., None] * self.atoms, self.masses)


def atoms_of_action(values: Tensor, action: Tensor) -> Tensor:
    """Pick `action` [...] from `values` [..., A, N]."""
    return values.take_along_dim(action.long()[..., None, None], dim=-2).squeeze(-2)


def projected(returns: ValueDistribution, low: float, high: float, count: int) -> Tensor:
    """C51's projection (Bellemare et al. 2017): masses [..., count] on an even grid.

    Each atom is shared between the two ends of its cell, so one on a grid point keeps its mass.
    """
    place = (returns.atoms.clamp(low, high) - low) * ((count - 1) / (high - low))
    cell = place.nan_to_num().floor().clamp(max=count - 2)  # NaN must reach the loss, not an index.
    upper, cell = returns.masses * (place - cell).clamp(max=1), cell.long()
    masses = place.new_zeros(*place.shape[:-1], count)
    return masses.scatter_add_(-1, cell, returns.masses - upper).scatter_add_(-1, cell + 1, upper)


def quantile_loss(
    quantiles: Tensor, fractions: Tensor, target: ValueDistribution, huber: float
) -> Tensor:
    """Quantile regression (Dabney et al. 2018), summed over the predictions.

    Args:
        quantiles: [..., N]; the only input given a gradient.
        fractions: [..., N], the share of returns that should lie below each of them.
        target: [..., M].
        huber: Errors below this count as squared; 0 is the plain pinball loss.

    Returns:
        [...].
    """
    predicted, wanted = torch.broadcast_tensors(quantiles[..., None], target.atoms[..., None, :])
    with torch.no_grad():
        weight = (wanted < predicted).float().sub_(fractions[..., None]).abs_()
        weight *= target.masses[..., None, :]
    errors = functional.smooth_l1_loss(predicted, wanted, reduction="none", beta=huber)
    return (weight * errors).sum(dim=(-2, -1))


def midpoints(count: int, device: torch.device) -> Tensor:
    """The fractions [count] whose quantiles stand in best for a whole distribution."""
    return (torch.arange(count, device=device) + 0.5) / count
