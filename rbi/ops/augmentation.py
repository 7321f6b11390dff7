"""Data augmentation for images."""

import torch
from torch import Tensor
from torch.nn import functional


def random_shift(images: Tensor, most: int, generator: torch.Generator | None = None) -> Tensor:
    """Shift each sequence of `images` [T, B, C, H, W] by up to `most` pixels each way (DrQ).

    The edges are filled with zeros, which for centred pixels are the background.
    """
    height, width = images.shape[-2:]
    rows, columns = min(most, height - 1), min(most, width - 1)
    padded = functional.pad(images.movedim(2, -1), [0, 0, columns, columns, rows, rows])
    return random_crop(padded.movedim(-1, 2), height, width, generator)


def random_crop(
    images: Tensor, height: int, width: int, generator: torch.Generator | None = None
) -> Tensor:
    """Crop each sequence of `images` [T, B, C, H, W] to this size, at a random place."""
    time, batch, channels = images.shape[:3]
    # With the channels last, as the networks have them, a crop's rows are contiguous.
    lines = images.movedim(2, -1).flatten(-2)
    crops = lines.unfold(2, height, 1).unfold(3, width * channels, channels)
    top, left = (
        torch.randint(count, (batch,), generator=generator, device=images.device)
        for count in crops.shape[2:4]
    )
    chosen = crops[:, torch.arange(batch, device=images.device), top, left]
    return chosen.reshape(time, batch, height, width, channels).movedim(-1, 2)
