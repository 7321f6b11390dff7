"""Heads for actions in [-1, 1]. Their output "" is the action [..., A] before it is squashed."""

import math

import torch
from torch import Tensor, nn

from rbi.networks.heads import Head
from rbi.networks.settings import NetworkSettings

_LOG_STD = (-20.0, 2.0)
_SDE_MEAN = 2.0


class StochasticHead(nn.Module):
    """It also gives `log_std` [..., A], and holds the temperature that goes with its weights."""

    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))


class SquashedHead(StochasticHead):
    def __init__(
        self, size: int, settings: NetworkSettings, actions: int, temperature: float
    ) -> None:
        super().__init__(temperature)
        self.layers = Head(size, settings, 2 * actions)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        mean, log_std = self.layers(features).chunk(2, dim=-1)
        return {"": mean, "log_std": log_std.clamp(*_LOG_STD)}


class SdeHead(StochasticHead):
    """gSDE (Raffin et al. 2021): the noise is `features` [..., F] times a random matrix [F, A].

    Over the matrices that noise is Gaussian, so training needs nothing but its `log_std`.
    """

    def __init__(
        self, size: int, settings: NetworkSettings, actions: int, temperature: float, log_std: float
    ) -> None:
        super().__init__(temperature)
        self.layers = Head(size, settings, actions)
        self.matrix_log_std = nn.Parameter(torch.full((size, actions), log_std))

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        mean = self.layers(features).clamp(-_SDE_MEAN, _SDE_MEAN)
        with torch.autocast(features.device.type, enabled=False):
            variance = features.float().square() @ (2 * self.matrix_log_std).exp()
        return {"": mean, "log_std": 0.5 * (variance + 1e-6).log(), "features": features.float()}
