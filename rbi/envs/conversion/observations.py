"""Converting Gymnasium's spaces, observations and actions to and from rbi's arrays."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.errors import RbiError
from rbi.interfaces import OBSERVATION, Array, ObservationSpec

_MAX_CHANNELS = 4


def observation_specs(space: spaces.Space[Any]) -> dict[str, ObservationSpec]:
    """Return the shape and dtype of each array that `to_arrays` makes of an observation."""
    if not space.is_np_flattenable:
        raise RbiError(
            f"The observation space {space} has no fixed size. Wrap the environment so that it "
            "gives a Box, a Discrete or a Dict of them."
        )
    parts = to_arrays(space, space.sample())
    return {name: ObservationSpec(part.shape, part.dtype.name) for name, part in parts.items()}


def to_arrays(space: spaces.Space[Any], value: Any, name: str = OBSERVATION) -> dict[str, Array]:
    """Copy an observation into named arrays: images [H, W] or [H, W, C], and flat vectors.

    A Dict gives one array for each key. Discrete values are one-hot encoded.
    """
    if isinstance(space, spaces.Dict):
        return {
            part_name: part
            for key, subspace in space.items()
            for part_name, part in to_arrays(subspace, value[key], f"{name}/{key}").items()
        }
    if isinstance(space, spaces.Box):
        if np.shape(value) != space.shape:
            raise RbiError(
                f"The environment gave an {name} of shape {np.shape(value)}, but its "
                f"observation_space says {space.shape}. Make the two agree."
            )
        if space.dtype == np.uint8 and len(space.shape) in (2, 3):
            image = np.array(value, np.uint8)
            channels_first = image.ndim == 3 and image.shape[0] <= _MAX_CHANNELS < image.shape[2]
            return {name: np.moveaxis(image, 0, -1) if channels_first else image}
        return {name: np.array(value, np.float32).reshape(-1)}
    is_one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    return {name: np.array(spaces.flatten(space, value), np.uint8 if is_one_hot else np.float32)}
