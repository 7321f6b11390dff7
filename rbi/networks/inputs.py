"""Preprocessing: scaling and normalising raw observations into a network's inputs."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rbi.interfaces import Array, ObservationSpec

CLIP = 10.0
"""Normalised vector observations are clipped to plus or minus this value."""


class RunningMoments(nn.Module):
    """The running mean and variance of all observations so far.

    They are buffers of the module, so they are published and saved with the weights.
    """

    count: Tensor
    """The number of rows so far."""
    mean: Tensor
    """Their mean, of the given shape."""
    variance: Tensor
    """Their variance."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def add(self, rows: Array | Tensor) -> None:
        """Update the statistics with `rows` [N, *shape], by Chan et al.'s parallel algorithm."""
        values = rows if isinstance(rows, Tensor) else torch.from_numpy(rows.astype(np.float32))
        values = values.detach().to(self.mean)
        weight = len(values) / (self.count + len(values))
        mean = values.mean(dim=0)
        variance = (values - mean).square_().mean(dim=0)
        delta = mean - self.mean
        variance_change = weight * (variance - self.variance + (1 - weight) * delta.square())
        if variance_change.isfinite().all():  # One overflow would spoil every later input.
            self.count += len(values)
            self.mean += weight * delta
            self.variance += variance_change

    @property
    def spread(self) -> Tensor:
        """The standard deviation."""
        return (self.variance + 1e-8).sqrt()


class RunningRange(nn.Module):
    """The running minimum and maximum of all observations so far.

    It can replace `RunningMoments`: `mean` is the middle of the range, and `spread` half its width.
    """

    count: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("low", torch.zeros(shape))
        self.register_buffer("high", torch.zeros(shape))

    def add(self, rows: Array) -> None:
        """Widen the range to include `rows` [N, *shape]."""
        values = torch.from_numpy(rows.astype(np.float32)).to(self.low.device)
        values = torch.cat([values, self.low[None], self.high[None]]) if self.count else values
        self.low.copy_(values.amin(dim=0))
        self.high.copy_(values.amax(dim=0))
        self.count += len(rows)

    @property
    def mean(self) -> Tensor:
        return self.low / 2 + self.high / 2

    @property
    def spread(self) -> Tensor:
        return torch.where(self.high > self.low, self.high / 2 - self.low / 2, 1)


def interleaved(stacks: Tensor) -> Tensor:
    """Return frame stacks [T, B, *shape, stack] as a contiguous tensor.

    The replay buffer decodes them frame by frame. On a CPU, stacking those frames is about twice
    as quick as `contiguous`.
    """
    if stacks.is_contiguous() or not stacks.is_cpu:
        return stacks.contiguous()
    return torch.stack(stacks.unbind(-1), dim=-1)


class Input(nn.Module):
    """Converts one part of the observation, an image or a vector, to normalised floats."""

    def __init__(
        self,
        spec: ObservationSpec,
        stack: int,
        normalise: str,
        gain: float,
        board: tuple[int, ...] = (),
    ) -> None:
        """`board` is the (H, W, C) that a vector is given, if it is a flattened board."""
        super().__init__()
        self.is_image, self.board = spec.is_image, board
        by_range = normalise == "min_max" and not spec.is_image
        self.moments: RunningMoments | RunningRange | None = None
        if normalise != "never":
            self.moments = (RunningRange if by_range else RunningMoments)(spec.shape)
        self._scale = gain / 255
        self._stack = stack
        shape = board or spec.shape
        self.shape = (
            (math.prod(shape[2:]) * stack, *shape[:2]) if len(shape) > 1 else (shape[0] * stack,)
        )
        """The shape of one converted observation: (C, H, W) or (D,), with the stack in C or D."""

    def forward(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        """Convert `raw` [T, B, *shape, stack] to images [T, B, C, H, W] or vectors [T, B, D].

        Images are channels-last in memory. A board comes as a vector, and is converted to an image.
        """
        if self.is_image:
            return self._image(raw, dtype)
        if self.board:
            return self._vector(raw).unflatten(2, (*self.board[:2], -1)).permute(0, 1, 4, 2, 3)
        return self._vector(raw)

    def _image(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        pixels = raw.contiguous().to(dtype, copy=True)
        if self.moments is None:
            pixels.mul_(self._scale)
        else:
            # Broadcasting over the short last axis is several times slower than a full operand.
            offset = torch.stack([(self.moments.mean * -self._scale).to(dtype)] * self._stack, -1)
            torch.add(offset, pixels, alpha=self._scale, out=pixels)
        return pixels.flatten(4).permute(0, 1, 4, 2, 3)

    def _vector(self, raw: Tensor) -> Tensor:
        vector = raw.float()
        if self.moments is not None:
            vector = (vector - self.moments.mean[:, None]) / self.moments.spread[:, None]
            vector = vector.clamp(-CLIP, CLIP)
        return vector.flatten(2)
