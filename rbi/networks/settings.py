"""The shape of a network."""

from typing import Literal

from rbi.settings import Positive, Size, settings


@settings
class NetworkSettings:
    """The network: inputs, convolutions for images, hidden layers, heads."""

    convolutions: tuple[tuple[Size, Size, Size], ...] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    """[channels, kernel, stride] of each layer that an image passes."""
    hidden: tuple[Size, ...] = ()
    """Widths of the layers that follow."""
    head_hidden: tuple[Size, ...] = (512,)
    """Widths of the layers that each head, and each dueling stream, has to itself."""
    layer_norm: bool = False
    """Normalise each layer of `hidden` before its activation."""
    shared_torso: bool = False
    """One torso under all heads, instead of a network for each."""
    normalise: Literal["never", "warmup"] = "never"
    """"warmup" centres pixels, and standardises vectors, by the steps before the first update."""
    output_gain: Positive = 1.0
    """Scales the output layers' first weights. Below 1, actions start out nearly alike."""
    pixel_gain: Positive = 1.0
    """Pixels are multiplied by this over 255."""
