"""The basic heads, which map features [..., size] to outputs [..., outputs] in float32."""

from functools import partial

import torch
from torch import Tensor, nn

from rbi.networks.encoders import hidden_layers, initialised
from rbi.networks.noise import NoisyLinear
from rbi.networks.precision import in_float32
from rbi.networks.settings import NetworkSettings


class Head(nn.Module):
    """An MLP with a linear output. If `noise` is above 0, its layers are noisy, with that scale."""

    def __init__(
        self,
        size: int,
        settings: NetworkSettings,
        outputs: int,
        gain: float | None = None,
        noise: float = 0.0,
    ) -> None:
        super().__init__()
        linear = partial(NoisyLinear, scale=noise) if noise else partial(nn.Linear)
        self.hidden, size = hidden_layers(size, settings.head_hidden, settings, False, linear)
        self.output = initialised(linear(size, outputs), settings, gain=1)
        for parameter in self.output.parameters():
            parameter.data.mul_(gain or settings.output_gain)

    def forward(self, features: Tensor) -> Tensor:
        features = self.hidden(features)
        # The gaps between action values are often below the resolution of bfloat16.
        with in_float32(features):
            return self.output(features.float())


class DuelingHead(nn.Module):
    """A dueling head (Wang et al. 2016): the state value plus centred advantages.

    Its output is [..., outputs * atoms].
    """

    def __init__(
        self, size: int, settings: NetworkSettings, outputs: int, atoms: int = 1, noise: float = 0.0
    ) -> None:
        super().__init__()
        self.value = Head(size, settings, atoms, noise=noise)
        self.advantage = Head(size, settings, outputs * atoms, noise=noise)
        self._atoms = atoms

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features).unflatten(-1, (-1, self._atoms))
        value = self.value(features)[..., None, :]
        return (value + advantage - advantage.mean(dim=-2, keepdim=True)).flatten(-2)


class GaussianHead(nn.Module):
    """A Gaussian policy's parameters [..., 2 * outputs]: the means, then the log stds.

    The log standard deviations are learnt, but do not depend on the state.
    """

    def __init__(self, size: int, settings: NetworkSettings, outputs: int, log_std: float) -> None:
        super().__init__()
        self.mean = Head(size, settings, outputs)
        self.log_std = nn.Parameter(torch.full((outputs,), log_std))

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        return torch.cat([mean, self.log_std.expand_as(mean)], dim=-1)
