"""The conversions of `rbi.envs.conversion`, in torch and without their checks."""

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor

from rbi.envs.conversion.action_parts import Choices
from rbi.envs.conversion.actions import ActionCodec, named_leaves
from rbi.envs.conversion.images import LUMA, ImageFormat
from rbi.envs.conversion.observations import Leaf
from rbi.interfaces import Array


class LeafEncoder:
    """Converts a batch of one space's values to an image [B, H, W, ...] or a vector [B, D]."""

    def __init__(self, leaf: Leaf) -> None:
        self.name, self._leaf, self._image = leaf.name, leaf, leaf.image
        self.blank = torch.from_numpy(
            np.asarray(leaf.blank(), leaf.space.dtype if leaf.is_array else "f4")
        )
        self._resizers: list[Tensor] = []
        if self._image and self._image.size:
            sides = (leaf.space.shape[axis] for axis in self._image.image_axes)
            self._resizers = [*map(_resizer, sides, self._image.size)]

    def __call__(self, values: Tensor) -> Tensor:
        if self._image:
            return self._convert_image(values, self._image)
        flat = values.reshape(-1, self.blank.numel())
        if self._leaf.offsets is None:
            return flat.float()
        index = flat.long() + torch.from_numpy(self._leaf.offsets)
        return (index[..., None] == torch.arange(self._leaf.categories)).float().sum(dim=1)

    def _convert_image(self, values: Tensor, image: ImageFormat) -> Tensor:
        pixels = ((values.float() - image.low) * image.gain).round().clamp(0, 255)
        pixels = pixels.movedim([axis + 1 for axis in image.image_axes], [1, 2])
        pixels = (pixels @ torch.from_numpy(LUMA)).round() if image.grey else pixels
        pixels = pixels.flatten(3) if pixels.ndim > 4 else pixels
        # Pillow resizes the width first, and rounds halves up after each pass.
        for axis, resizer in zip((2, 1), reversed(self._resizers), strict=False):
            pixels = (pixels.movedim(axis, -1) @ resizer + 0.5).floor().movedim(-1, axis)
        return pixels


def _resizer(size: int, new_size: int) -> Tensor:
    """Return the matrix [size, new_size] of Pillow's box filter."""
    identity = Image.fromarray(np.eye(size, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((new_size, size), Image.Resampling.BOX)))


def decoded_actions(codec: ActionCodec, action: Tensor) -> dict[str, Tensor]:
    """Convert a policy's actions [B, ...] to the environment's, by the name of each part."""
    columns, decoded = action[:, None] if action.ndim == 1 else action, {}
    leaves = named_leaves(codec.space, None, "action")
    for (name, space, _), part in zip(leaves, codec.parts, strict=True):
        values = columns[:, codec.columns[part]]
        if isinstance(part, Choices):
            values = values.long() + _constant(part.low)
        else:
            values = _constant(part.centre) + values * _constant(part.scale)
            values = values.maximum(_constant(part.low)).minimum(_constant(part.high))
        dtype = np.int64 if isinstance(space, spaces.Discrete) else space.dtype
        decoded[name] = values.reshape(-1, *part.shape).to(_constant(np.zeros(1, dtype)).dtype)
    return decoded


def _constant(values: Array) -> Tensor:
    return torch.from_numpy(values.copy())
