"""Raw observations to network inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from rbi.interfaces import Array, ObservationSpec

_STANDARD_LIMIT = 10.0


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen. They are buffers, so they travel with weights."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def add(self, rows: Array) -> None:
        """Merge in `rows` [N, *shape] (Chan et al.'s parallel update)."""
        values = torch.from_numpy(rows.astype(np.float32)).to(self.mean.device)
        share = len(values) / (self.count + len(values))
        mean = values.mean(dim=0)
        variance = (values - mean).square_().mean(dim=0)
        gap = mean - self.mean
        growth = share * (variance - self.variance + (1 - share) * gap.square())
        if growth.isfinite().all():  # One overflow would spoil every later input.
            self.count += len(values)
            self.mean += share * gap
            self.variance += growth

    @property
    def spread(self) -> Tensor:
        return (self.variance + 1e-8).sqrt()


class RunningRange(nn.Module):
    """The extremes of all rows seen, as their middle `mean` and half their distance `spread`."""

    count: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("low", torch.zeros(shape))
        self.register_buffer("high", torch.zeros(shape))

    def add(self, rows: Array) -> None:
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


def _interleaved(stacks: Tensor) -> Tensor:
    """Stacks [T, B, *shape, stack], whose frames may lie whole in memory, made contiguous."""
    frames = stacks.movedim(-1, 2)
    if stacks.is_contiguous() or not (frames.is_contiguous() and stacks.is_cpu):
        return stacks.contiguous()
    # Seen as a shuffle of channels, this transposition has a kernel that is ten times as quick.
    channels = frames.view(1, 1, stacks.shape[:2].numel(), -1).permute(0, 3, 1, 2)
    shuffled = torch.native_channel_shuffle(channels, stacks.shape[-1])
    return shuffled.permute(0, 2, 3, 1).reshape(stacks.shape)


class Input(nn.Module):
    """Turns one part of the observation into floats."""

    def __init__(self, spec: ObservationSpec, stack: int, normalise: str, gain: float) -> None:
        super().__init__()
        self.is_image = spec.is_image
        by_range = normalise == "min_max" and not spec.is_image
        self.moments: RunningMoments | RunningRange | None = None
        if normalise != "never":
            self.moments = (RunningRange if by_range else RunningMoments)(spec.shape)
        self._scale = gain / 255
        self._stack = stack
        self.shape = (
            (int(np.prod(spec.shape[2:])) * stack, *spec.shape[:2])
            if spec.is_image
            else (spec.shape[0] * stack,)
        )

    def forward(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        """[T, B, *shape, stack] to images [T, B, C, H, W], channels last, or vectors [T, B, D]."""
        return self._pixels(raw, dtype) if self.is_image else self._numbers(raw)

    def _pixels(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        pixels = _interleaved(raw).to(dtype)
        if self.moments is None:
            pixels.mul_(self._scale)
        else:
            # Broadcasting over the short last axis is several times slower than a full operand.
            offset = torch.stack([(self.moments.mean * -self._scale).to(dtype)] * self._stack, -1)
            torch.add(offset, pixels, alpha=self._scale, out=pixels)
        return pixels.flatten(4).permute(0, 1, 4, 2, 3)

    def _numbers(self, raw: Tensor) -> Tensor:
        numbers = raw.float()
        if self.moments is not None:
            numbers = (numbers - self.moments.mean[:, None]) / self.moments.spread[:, None]
            numbers = numbers.clamp(-_STANDARD_LIMIT, _STANDARD_LIMIT)
        return numbers.flatten(2)
