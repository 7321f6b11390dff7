"""The `network.*` config keys, which set a network's architecture."""

import math
from dataclasses import field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rbi.imports import absolute_reference
from rbi.settings import Positive, Size, SizeOrZero, Table, settings


def _encoder(name: str) -> str:
    """Check the value of `network.encoder`, and make a file's path absolute."""
    if ":" not in name and name not in ("convolutions", "impala"):
        raise ValueError('Write "convolutions", "impala", "module:name" or "file.py:name"')
    return absolute_reference(name)


@settings
class NetworkSettings:
    """The network: preprocessing, a CNN for images, hidden layers, an optional LSTM, and heads."""

    encoder: Annotated[str, AfterValidator(_encoder)] = "convolutions"
    """The image encoder: "convolutions" (a plain CNN) or "impala" (a ResNet). Or name your own
    torch module, for vectors too, as module:name or file.py:name."""
    kwargs: Table = field(default_factory=dict)
    """Keyword arguments for your own encoder."""
    board: tuple[Size, ...] = ()
    """The [height, width, planes] of a board that is observed as a flat vector. The vector is given
    that shape again, and goes through the image encoder."""
    impala_channels: Annotated[tuple[Size, ...], Field(min_length=1)] = (16, 32, 32)
    """The channels of each stage of the "impala" encoder. A stage is a convolution, a max pooling
    that halves the image, and two residual blocks."""
    convolutions: tuple[tuple[Size, Size, Size], ...] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    """The [channels, kernel, stride] of each layer of the "convolutions" encoder."""
    pooling: tuple[Size, ...] = ()
    """The size of the max pooling after each of those convolutions in turn; 1 is none."""
    grids: Annotated[tuple[SizeOrZero, ...], Field(min_length=1)] = (0,)
    """Spatial pyramid pooling of the CNN's output: for each n listed, it is max-pooled to n x n
    cells, and the results are concatenated. 0 stands for the unpooled output."""
    hidden: tuple[Size, ...] = ()
    """The widths of the fully connected layers that follow the encoder."""
    lstm: SizeOrZero = 0
    """The size of an LSTM after the hidden layers; 0 is none. It is also given the last action and
    the last reward."""
    lstm_skip: bool = False
    """Add a skip connection: the heads get the encoder's features as well as the LSTM's output."""
    head_hidden: tuple[Size, ...] = (512,)
    """The widths of the hidden layers within each head, and within each dueling stream."""
    activation: Literal["relu", "tanh"] = "relu"
    """The activation of the fully connected layers. Convolutions always use ReLU."""
    layer_norm: bool = False
    """Apply layer normalisation in each layer of `hidden`, before its activation."""
    channel_norm: bool = False
    """Apply layer normalisation over the channels of each of `convolutions`, before its ReLU."""
    shared_torso: bool = False
    """Share one encoder, with its hidden layers and LSTM, among all heads (such as policy and
    value). Otherwise each head has a network of its own."""
    normalise: Literal["never", "warmup", "running", "min_max"] = "never"
    """Observation normalisation, which centres pixels and standardises vectors. "warmup" uses the
    statistics of the steps before the first update, and "running" those of all steps so far.
    "min_max" maps the range that vectors have had so far to [-1, 1]."""
    orthogonal: bool = False
    """Initialise with orthogonal weights and zero biases, instead of torch's default."""
    output_gain: Positive = 1.0
    """A factor on the output layers' initial weights. Below 1, all actions start out with nearly
    equal values or probabilities."""
    pixel_gain: Positive = 1.0
    """Pixels are multiplied by pixel_gain / 255."""

    def __post_init__(self) -> None:
        if self.kwargs and ":" not in self.encoder:
            raise ValueError("network.kwargs are for an encoder of your own. Set network.encoder")
        if len(self.board) not in (0, 3):
            raise ValueError("network.board is [height, width, planes], or [] for no board")
        if self.channel_norm and self.encoder != "convolutions":
            raise ValueError('network.channel_norm is for the encoder "convolutions". Turn it off')

    def is_board(self, shape: tuple[int, ...]) -> bool:
        """Return whether a part of the observation with this shape is read as `board`."""
        return bool(self.board) and shape == (math.prod(self.board),)

    @property
    def keeps_normalising(self) -> bool:
        """Whether the normalisation statistics go on changing after the first update."""
        return self.normalise in ("running", "min_max")
