"""Recognises images among Box spaces, and brings them to the form that is stored: uint8, [H, W, C].

A single channel may be left out, as in [H, W].
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from gymnasium import spaces
from PIL import Image

from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import Array

_USUAL_CHANNELS = 4
"""An axis of up to this size is taken for the channels: grey, RGB or RGBA."""
_SMALLEST_FLOAT_IMAGE = 32
"""A smaller array of floats is more likely a table of features, which rounding would harm."""
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class ImageFormat:
    """How the values of one Box are read as an image."""

    image_axes: tuple[int, int]
    """The axes of the height and the width. All others are channels."""
    low: float
    gain: float
    """A value is stored as (value - low) * gain, rounded."""
    grey: bool
    size: tuple[int, int] | None
    """The height and width to resize to."""
    is_guess: bool = False
    """The shape alone does not tell where the channels are."""

    @classmethod
    def of(cls, space: spaces.Box, settings: EnvSettings) -> Self | None:
        """Return the format of a space, or None if it is read as a vector."""
        shape, is_bytes = space.shape, space.dtype == np.uint8
        if settings.version == 1:
            if not (is_bytes and len(shape) in (2, 3)):
                return None
            channels_first = len(shape) == 3 and shape[0] <= _USUAL_CHANNELS < shape[2]
            return cls((1, 2) if channels_first else (0, 1), 0, 1, False, None)
        if settings.channels == "none" or len(shape) not in (2, 3, 4):
            return None
        axes, is_guess = _image_axes(shape, settings.channels)
        sides, low, high = [shape[axis] for axis in axes], space.low.min(), space.high.max()
        is_pixel_range = (low, high) in ((0, 1), (-1, 1), (-0.5, 0.5), (0, 255))
        if settings.channels == "auto" and not is_bytes:
            if min(sides) < _SMALLEST_FLOAT_IMAGE or not is_pixel_range:
                return None
        elif not (is_bytes or -1e6 < low < high < 1e6):
            raise RbiError(
                f'env.channels = "{settings.channels}" reads {space} as an image, but an image is '
                "stored in 256 levels between finite bounds. Give the space its true bounds, or "
                'set env.channels = "auto".'
            )
        low, gain = (0.0, 1.0) if is_bytes else (float(low), 255 / (float(high) - float(low)))
        size = (settings.height or sides[0], settings.width or sides[1])
        colour_axes = [axis for axis in range(len(shape)) if axis not in axes]
        grey = settings.grey and bool(colour_axes) and shape[colour_axes[-1]] == 3
        return cls(axes, low, gain, grey, None if list(size) == sides else size, is_guess)

    def convert(self, values: Array) -> Array:
        """Turn the space's values [N, ...] into images [N, H, W] or [N, H, W, C]."""
        images = values
        if images.dtype != np.uint8 or self.gain != 1:
            images = np.rint((images - np.float32(self.low)) * np.float32(self.gain)).clip(0, 255)
        if self.image_axes != (0, 1):
            images = np.moveaxis(images, [axis + 1 for axis in self.image_axes], (1, 2))
        if self.grey:
            images = np.rint(images @ LUMA)
        if images.ndim > 4:  # A stack of colour frames.
            images = images.reshape(*images.shape[:3], -1)
        images = images.astype(np.uint8, copy=False)
        return images if self.size is None else _resized(images, *self.size)


def _image_axes(shape: tuple[int, ...], channels: str) -> tuple[tuple[int, int], bool]:
    """Return the axes of the height and the width, and whether they are a guess.

    Of four axes, the first is a stack of frames.
    """
    if len(shape) == 2:
        return (0, 1), False
    start, (first, middle, last) = len(shape) - 3, shape[-3:]
    is_guess = False
    if channels != "auto":
        is_first = channels == "first"
    elif (first == middle) != (middle == last):  # Images are often square.
        is_first = middle == last
    elif (first <= _USUAL_CHANNELS) != (last <= _USUAL_CHANNELS):
        is_first = first <= _USUAL_CHANNELS
    else:
        is_first, is_guess = first < last, True
    return (start + is_first, start + is_first + 1), is_guess


def _resized(images: Array, height: int, width: int) -> Array:
    """Resize uint8 images [N, H, W, ...], with each pixel the mean of those that it covers."""
    channels = images.shape[3:]
    planes = np.moveaxis(images.reshape(*images.shape[:3], math.prod(channels)), 3, 1)
    resized = np.array(
        [
            [
                Image.fromarray(plane).resize((width, height), Image.Resampling.BOX)
                for plane in image
            ]
            for image in planes
        ]
    )
    return np.moveaxis(resized, 1, 3).reshape(len(images), height, width, *channels)
