"""The shape of a network."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rbi.imports import absolute_reference
from rbi.settings import Positive, Size, SizeOrZero, Table, settings


def _encoder(name: str) -> str:
    if ":" not in name and name not in ("convolutions", "impala"):
        raise ValueError('Write "convolutions", "impala", "module:name" or "file.py:name"')
    return absolute_reference(name)


@settings
class NetworkSettings:
    """The network: inputs, convolutions for images, hidden layers, an LSTM if wanted, heads."""

    encoder: Annotated[str, AfterValidator(_encoder)] = "convolutions"
    """For images, "convolutions" or "impala"; or your own, for vectors too, as module:name."""
    kwargs: Table = field(default_factory=dict)
    """Keyword arguments for your own encoder."""
    impala_channels: Annotated[tuple[Size, ...], Field(min_length=1)] = (16, 32, 32)
    """Of each stage of "impala": a convolution, pooling that halves, and two residual blocks."""
    convolutions: tuple[tuple[Size, Size, Size], ...] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    """[channels, kernel, stride] of each layer that an image passes."""
    pooling: tuple[Size, ...] = ()
    """After each of those layers in turn, keep the maxima of squares of this side; 1 is none."""
    grids: Annotated[tuple[SizeOrZero, ...], Field(min_length=1)] = (0,)
    """The last layer is passed on as its maxima on n x n cells, for each n here; 0 is all of it."""
    hidden: tuple[Size, ...] = ()
    """Widths of the layers that follow."""
    lstm: SizeOrZero = 0
    """The size of an LSTM after those, which is also fed the last action and reward; 0 is none."""
    lstm_skip: bool = False
    """The heads see the LSTM's input beside its output."""
    head_hidden: tuple[Size, ...] = (512,)
    """Widths of the layers that each head, and each dueling stream, has to itself."""
    activation: Literal["relu", "tanh"] = "relu"
    """Of the hidden layers. Convolutions always use ReLU."""
    layer_norm: bool = False
    """Normalise each layer of `hidden` before its activation."""
    shared_torso: bool = False
    """One torso under all heads, instead of a network for each."""
    normalise: Literal["never", "warmup", "running", "min_max"] = "never"
    """Centre pixels and standardise vectors: by the steps before the first update, or by all.
    "min_max" maps the range that vectors have had so far to [-1, 1]."""
    orthogonal: bool = False
    """Start from orthogonal weights and zero biases, instead of torch's default."""
    output_gain: Positive = 1.0
    """Scales the first weights of the outputs. Below 1, all actions start out nearly alike."""
    pixel_gain: Positive = 1.0
    """Pixels are multiplied by this over 255."""

    def __post_init__(self) -> None:
        if self.kwargs and ":" not in self.encoder:
            raise ValueError("network.kwargs are for an encoder of your own. Set network.encoder")

    @property
    def keeps_normalising(self) -> bool:
        return self.normalise in ("running", "min_max")
