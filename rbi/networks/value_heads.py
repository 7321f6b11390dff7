"""Distributional Q heads (C51, QR-DQN, IQN), which give each action's distribution of returns.

Each wraps a `body` that maps features [..., size] to [..., A * N], for A actions and N atoms. Its
output "" is the distributions' means, that is, the Q-values [T, B, A].
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rbi.networks.noise import sampled
from rbi.ops.distributional import ValueDistribution, midpoints

Mean = Callable[[ValueDistribution], Tensor]
"""A function that reduces a distribution of returns to its Q-value."""

_COSINES = 64
"""The number of cosine features with which IQN embeds a quantile fraction."""


class CategoricalHead(nn.Module):
    """C51's head: `logits` [T, B, A, N] over a fixed support, `atoms` [T, B, A, N]."""

    support: Tensor

    def __init__(self, body: nn.Module, mean: Mean, support: Tensor) -> None:
        super().__init__()
        self.body, self._mean = body, mean
        self.register_buffer("support", support, persistent=False)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        logits = self.body(features).unflatten(-1, (-1, len(self.support)))
        mean = self._mean(ValueDistribution(self.support, logits.softmax(dim=-1)))
        return {"": mean, "logits": logits, "atoms": self.support.expand_as(logits)}


class QuantileHead(nn.Module):
    """QR-DQN's head: the quantiles `atoms` [T, B, A, N] at evenly spaced `fractions` [T, B, N]."""

    def __init__(self, body: nn.Module, mean: Mean, count: int) -> None:
        super().__init__()
        self.body, self._mean, self._count = body, mean, count

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        fractions = self._fractions(features)
        atoms = self._quantiles(features, fractions)
        fractions = fractions.expand(*features.shape[:-1], -1)
        return {
            "": self._mean(ValueDistribution.uniform(atoms)),
            "atoms": atoms,
            "fractions": fractions,
        }

    def _fractions(self, features: Tensor) -> Tensor:
        return midpoints(self._count, features.device)

    def _quantiles(self, features: Tensor, fractions: Tensor) -> Tensor:
        return self.body(features).unflatten(-1, (-1, self._count))


class ImplicitHead(QuantileHead):
    """IQN's head (Dabney et al. 2018), which takes the quantile fractions as inputs.

    Within `noise.sampling` the fractions are sampled uniformly, and otherwise they are evenly
    spaced. Its `body` gives [..., A], once for each fraction.
    """

    def __init__(self, body: nn.Module, mean: Mean, count: int, size: int) -> None:
        super().__init__(body, mean, count)
        self.embedding = nn.Linear(_COSINES, size)
        # The embedding starts as 1 at every fraction. Otherwise the returns start with a false
        # spread, which the TD targets propagate, and which swamps the gaps between actions.
        nn.init.zeros_(self.embedding.weight)
        nn.init.ones_(self.embedding.bias)

    def _fractions(self, features: Tensor) -> Tensor:
        fractions = sampled(torch.rand, (*features.shape[:-1], self._count), features.device)
        return super()._fractions(features) if fractions is None else fractions

    def _quantiles(self, features: Tensor, fractions: Tensor) -> Tensor:
        frequencies = math.pi * torch.arange(1, _COSINES + 1, device=features.device)
        gates = self.embedding((fractions[..., None] * frequencies).cos()).relu()
        return self.body(features[..., None, :] * gates).transpose(-1, -2)
