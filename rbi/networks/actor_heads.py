"""Stochastic policy heads for continuous actions in [-1, 1], as SAC uses them.

Their output "" is the mean action [..., A] before tanh squashes it.
"""

import math

import torch
from torch import Tensor, nn

from rbi.networks.heads import Head
from rbi.networks.precision import in_float32
from rbi.networks.settings import NetworkSettings

_LOG_STD_RANGE = (-20.0, 2.0)
"""The range to which the log standard deviation is clipped."""
_SDE_MEAN_CLIP = 2.0
"""With gSDE, the mean is clipped to plus or minus this value."""


class StochasticHead(nn.Module):
    """The base of the heads that also output `log_std` [..., A].

    It holds the entropy temperature, so that this is saved and published with the weights.
    """

    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))


class SquashedHead(StochasticHead):
    """A squashed Gaussian whose mean and log standard deviation both depend on the state."""

    def __init__(
        self, size: int, settings: NetworkSettings, actions: int, temperature: float
    ) -> None:
        super().__init__(temperature)
        self.layers = Head(size, settings, 2 * actions)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        mean, log_std = self.layers(features).chunk(2, dim=-1)
        return {"": mean, "log_std": log_std.clamp(*_LOG_STD_RANGE)}


class SdeHead(StochasticHead):
    """Generalised state-dependent exploration (gSDE; Raffin et al. 2021).

    The noise is `features` [..., F] times a random matrix [F, A]. Over the matrices that noise is
    Gaussian, so training needs only its `log_std`.
    """

    def __init__(
        self, size: int, settings: NetworkSettings, actions: int, temperature: float, log_std: float
    ) -> None:
        super().__init__(temperature)
        self.layers = Head(size, settings, actions)
        self.matrix_log_std = nn.Parameter(torch.full((size, actions), log_std))

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        mean = self.layers(features).clamp(-_SDE_MEAN_CLIP, _SDE_MEAN_CLIP)
        with in_float32(features):
            variance = features.float().square() @ (2 * self.matrix_log_std).exp()
        return {"": mean, "log_std": 0.5 * (variance + 1e-6).log(), "features": features.float()}
