"""Data augmentation for images."""

import numpy as np
import torch
from torch import Tensor

_GROUPS = 8
"""The batch is shifted in this many groups, which needs far fewer copies than one by one."""


def random_shift(images: Tensor, most: int, rng: np.random.Generator) -> Tensor:
    """Shift each sequence of `images` [T, B, C, H, W] by up to `most` pixels each way (DrQ).

    The edges are filled with zeros, which for centred pixels are the background.
    """
    moved, sides = torch.zeros_like(images), images.shape[-2:]
    for source, target in zip(images.chunk(_GROUPS, 1), moved.chunk(_GROUPS, 1), strict=True):
        for axis, side in zip((-2, -1), sides, strict=True):
            by = int(np.clip(rng.integers(-most, most + 1), 1 - side, side - 1))
            source = source.narrow(axis, max(-by, 0), side - abs(by))
            target = target.narrow(axis, max(by, 0), side - abs(by))
        target.copy_(source)
    return moved
