"""Features [..., size] to outputs [..., outputs], always in float32."""

import torch
from torch import Tensor, nn

from rbi.networks.encoders import hidden_layers
from rbi.networks.settings import NetworkSettings


class Head(nn.Module):
    """Hidden layers and a linear output."""

    def __init__(self, size: int, settings: NetworkSettings, outputs: int) -> None:
        super().__init__()
        self.hidden, size = hidden_layers(size, settings.head_hidden, layer_norm=False)
        self.output = nn.Linear(size, outputs)
        for parameter in self.output.parameters():
            parameter.data.mul_(settings.output_gain)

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
