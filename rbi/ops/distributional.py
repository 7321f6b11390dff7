"""Distributions of returns, as in distributional RL, and the losses that fit them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class ValueDistribution(NamedTuple):
    """A distribution of returns: `probs` at `atoms`, each [..., N]. A plain value is one atom."""

    atoms: Tensor
    """The returns."""
    probs: Tensor
    """Their probabilities."""

    @classmethod
    def uniform(cls, atoms: Tensor) -> "ValueDistribution":
        """Give each of `atoms` [..., N] the same probability, as quantiles have."""
        return cls(atoms, atoms.new_full((), 1 / atoms.shape[-1]).expand_as(atoms))

    @property
    def mean(self) -> Tensor:
        """The expected return [...]."""
        return (self.atoms * self.probs).sum(dim=-1)

    def of_action(self, action: Tensor) -> "ValueDistribution":
        """Select the distribution [..., N] of `action` [...] from those of all, [..., A, N]."""
        return ValueDistribution(*(atoms_of_action(part, action) for part in self))

    def mixture(self, pi: Tensor) -> "ValueDistribution":
        """Mix the actions' distributions [..., A, N] by the policy `pi` [..., A]: [..., A * N]."""
        return ValueDistribution(self.atoms.flatten(-2), (pi[..., None] * self.probs).flatten(-2))

    def bellman_backup(self, reward: Tensor, discount: Tensor) -> "ValueDistribution":
        """Return the distribution of `reward + discount * return`; both are [...]."""
        return ValueDistribution(reward[..., None] + discount[..., None] * self.atoms, self.probs)


def atoms_of_action(values: Tensor, action: Tensor) -> Tensor:
    """Return the atoms [..., N] that `action` [...] selects from `values` [..., A, N]."""
    return values.take_along_dim(action.long()[..., None, None], dim=-2).squeeze(-2)


def projected(returns: ValueDistribution, low: float, high: float, count: int) -> Tensor:
    """Project a distribution onto an even grid, as C51 does (Bellemare et al. 2017): [..., count].

    Each atom is shared between the two ends of its cell, so one on a grid point keeps all
    its probability.
    """
    position = (returns.atoms.clamp(low, high) - low) * ((count - 1) / (high - low))
    cell = (
        position.nan_to_num().floor().clamp(max=count - 2)
    )  # NaN must reach the loss, not an index.
    upper, cell = returns.probs * (position - cell).clamp(max=1), cell.long()
    probs = position.new_zeros(*position.shape[:-1], count)
    return probs.scatter_add_(-1, cell, returns.probs - upper).scatter_add_(-1, cell + 1, upper)


def quantile_loss(
    quantiles: Tensor, fractions: Tensor, target: ValueDistribution, huber: float
) -> Tensor:
    """Return the quantile regression loss (Dabney et al. 2018), summed over the predictions.

    Args:
        quantiles: [..., N]; the only input given a gradient.
        fractions: [..., N], the share of returns that should lie below each of them.
        target: [..., M].
        huber: Errors below this count as squared; 0 is the plain pinball loss.

    Returns:
        [...].
    """
    predicted, target_atoms = torch.broadcast_tensors(
        quantiles[..., None], target.atoms[..., None, :]
    )
    with torch.no_grad():
        weight = (target_atoms < predicted).float().sub_(fractions[..., None]).abs_()
        weight *= target.probs[..., None, :]
    errors = functional.smooth_l1_loss(predicted, target_atoms, reduction="none", beta=huber)
    return (weight * errors).sum(dim=(-2, -1))


def midpoints(count: int, device: torch.device) -> Tensor:
    """Return the fractions [count] whose quantiles best approximate a whole distribution."""
    return (torch.arange(count, device=device) + 0.5) / count
