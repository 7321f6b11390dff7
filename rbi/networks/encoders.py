"""Encoders, which map preprocessed observations to feature vectors."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d

from rbi.errors import RbiError
from rbi.networks.custom_encoder import CustomEncoder
from rbi.networks.settings import NetworkSettings

_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)


def initialised(layer: _Layer, settings: NetworkSettings, gain: float = math.sqrt(2)) -> _Layer:
    """Return `layer`, with orthogonal weights and zero biases if the settings ask for them."""
    if settings.orthogonal and layer.bias is not None:
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer


def hidden_layers(
    size: int,
    widths: Sequence[int],
    settings: NetworkSettings,
    layer_norm: bool,
    linear: Callable[[int, int], nn.Linear] = nn.Linear,
) -> tuple[nn.Sequential, int]:
    """Build fully connected layers on `size` inputs, and return them with their output size."""
    layers = nn.Sequential()
    for width in widths:
        layers.append(initialised(linear(size, width), settings))
        if layer_norm:
            layers.append(nn.LayerNorm(width))
        layers.append(nn.Tanh() if settings.activation == "tanh" else nn.ReLU(inplace=True))
        size = width
    return layers, size


class Residual(nn.Sequential):
    """A residual block: the input plus the output of its layers."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class _ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of each pixel of maps [N, C, H, W]."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ImageEncoder(nn.Sequential):
    """A CNN from images [N, C, H, W] to features [N, size]: plain, or IMPALA's ResNet."""

    def __init__(self, shape: Sequence[int], settings: NetworkSettings) -> None:
        super().__init__()
        add_layers = self._add_resnet if settings.encoder == "impala" else self._add_convolutions
        channels, sides = add_layers(shape, settings)
        self._grids = settings.grids
        self.map_shape = (*sides, channels) if self._grids == (0,) else None
        self.size = channels * sum(grid**2 or math.prod(sides) for grid in self._grids)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        maps = super().forward(images)
        grids = [adaptive_max_pool2d(maps, grid) if grid else maps for grid in self._grids]
        # Flattening in the order of memory saves a copy.
        return _concatenate([grid.permute(0, 2, 3, 1).flatten(1) for grid in grids])

    def _add_convolutions(
        self, shape: Sequence[int], settings: NetworkSettings
    ) -> tuple[int, list[int]]:
        """Append the layers of `settings.convolutions`, and return the output's C and [H, W]."""
        layers = settings.convolutions
        channels, *sides = shape
        pools = itertools.chain(settings.pooling, itertools.repeat(1))
        for (out_channels, kernel, stride), pool in zip(layers, pools, strict=False):
            if min(sides) < kernel:
                raise RbiError(
                    f"A {shape[1]}x{shape[2]} image is too small for network.convolutions = "
                    f"{[list(layer) for layer in layers]}. Use smaller kernels and strides, "
                    "such as [[16, 3, 1]]."
                )
            self.append(initialised(nn.Conv2d(channels, out_channels, kernel, stride), settings))
            if pool > 1:
                self.append(nn.MaxPool2d(pool, ceil_mode=True))
            if settings.channel_norm:
                self.append(_ChannelNorm(out_channels))
            self.append(nn.ReLU(inplace=True))
            channels = out_channels
            sides = [math.ceil(((side - kernel) // stride + 1) / pool) for side in sides]
        return channels, sides

    def _add_resnet(self, shape: Sequence[int], settings: NetworkSettings) -> tuple[int, list[int]]:
        """Append IMPALA's ResNet (Espeholt et al. 2018), and return the output's C and [H, W]."""

        def convolution(inputs: int, outputs: int) -> nn.Conv2d:
            return initialised(nn.Conv2d(inputs, outputs, 3, padding=1), settings, gain=1)

        channels, *sides = shape
        for width in settings.impala_channels:
            self.extend([convolution(channels, width), nn.MaxPool2d(3, stride=2, padding=1)])
            for _ in range(2):
                first, second = convolution(width, width), convolution(width, width)
                self.append(Residual(nn.ReLU(), first, nn.ReLU(inplace=True), second))
            channels, sides = width, [math.ceil(side / 2) for side in sides]
        self.append(nn.ReLU())
        return channels, sides


class _Vector(nn.Identity):
    """Passes a vector observation [N, D] on unchanged."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.size = shape[0]


def _part_encoder(
    shape: tuple[int, ...], settings: NetworkSettings
) -> CustomEncoder | ImageEncoder | _Vector:
    """Build the encoder for one part of the observation."""
    if ":" in settings.encoder:
        return CustomEncoder(shape, settings)
    return ImageEncoder(shape, settings) if len(shape) > 1 else _Vector(shape)


class Encoder(nn.Module):
    """Encodes each part of an observation, concatenates them and applies the hidden layers."""

    hidden: nn.Sequential
    """The layers of `network.hidden`, each a Linear, maybe a LayerNorm, and an activation."""
    size: int
    """The number of output features."""
    map_shape: tuple[int, ...] | None
    """(H, W, C), if the result of `encode` is one flattened map of a CNN."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], settings: NetworkSettings) -> None:
        super().__init__()
        parts = [_part_encoder(shape, settings) for shape in shapes]
        self.parts, input_size = nn.ModuleList(parts), sum(part.size for part in parts)
        self.map_shape = getattr(parts[0], "map_shape", None) if len(parts) == 1 else None
        self.is_plain_vector = len(parts) == 1 and isinstance(parts[0], _Vector)
        self.hidden, self.size = hidden_layers(
            input_size, settings.hidden, settings, settings.layer_norm
        )

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Map the observation's parts, each [T, B, ...], to features [T, B, size]."""
        # Reshaping takes an actor as long as the layers do, but it spares a backward pass copies.
        if self.is_plain_vector and not torch.is_grad_enabled():
            return self.hidden(inputs[0])
        flat = self.encode(inputs).flatten(0, 1)
        return self.hidden(flat).unflatten(0, inputs[0].shape[:2])

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return the parts' joined features [T, B, F], before the hidden layers."""
        parts = [part(x.flatten(0, 1)) for part, x in zip(self.parts, inputs, strict=True)]
        return _concatenate(parts).unflatten(0, inputs[0].shape[:2])


def _concatenate(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
