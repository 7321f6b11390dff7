"""Features [..., size] to outputs [..., outputs], always in float32."""

import torch
from torch import Tensor, nn

from rbi.networks.encoders import hidden_layers, initialised
from rbi.networks.settings import NetworkSettings


class Head(nn.Module):
    """Hidden layers and a linear output."""

    def __init__(
        self, size: int, settings: NetworkSettings, outputs: int, gain: float | None = None
    ) -> None:
        super().__init__()
        self.hidden, size = hidden_layers(size, settings.head_hidden, settings, layer_norm=False)
        self.output = initialised(nn.Linear(size, outputs), settings, gain=1)
        for parameter in self.output.parameters():
            parameter.data.mul_(gain or settings.output_gain)

    def forward(self, features: Tensor) -> Tensor:
        features = self.hidden(features)
        # The gaps between action values are often below the resolution of bfloat16.
        with torch.autocast(features.device.type, enabled=False):
            return self.output(features.float())


class DuelingHead(nn.Module):
    """Action values as a state value plus centred advantages (Wang et al. 2016)."""

    def __init__(self, size: int, settings: NetworkSettings, outputs: int) -> None:
        super().__init__()
        self.value = Head(size, settings, 1)
        self.advantage = Head(size, settings, outputs)

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(dim=-1, keepdim=True)


class GaussianHead(nn.Module):
    """Means, followed by log standard deviations that do not depend on the state."""

    def __init__(self, size: int, settings: NetworkSettings, outputs: int, log_std: float) -> None:
        super().__init__()
        self.mean = Head(size, settings, outputs)
        self.log_std = nn.Parameter(torch.full((outputs,), log_std))

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        return torch.cat([mean, self.log_std.expand_as(mean)], dim=-1)
