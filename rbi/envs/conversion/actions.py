"""Converts actions between an environment's action space and the arrays of a policy."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.errors import RbiError
from rbi.interfaces import ActionSpec, Array


def action_spec(space: spaces.Space[Any], masked: bool) -> ActionSpec:
    """Return the `ActionSpec` of an action space, or raise an error if it is not supported."""
    if isinstance(space, spaces.Discrete):
        return ActionSpec(int(space.n), masked=masked)
    if isinstance(space, spaces.MultiDiscrete):
        parts = tuple(space.nvec.ravel().tolist())
        return ActionSpec(sum(parts), "MultiDiscrete", parts, masked)
    if isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind == "f":
        return ActionSpec(space.low.size, "Box", bounded=space.is_bounded())
    raise RbiError(
        f"No algorithm supports the action space {space}. Wrap the environment so that it takes "
        "a Discrete, a MultiDiscrete or a Box of floats."
    )


def to_env_action(space: spaces.Space[Any], action: Array) -> Any:
    """Convert a policy's action to the environment's.

    A Box's is scaled from [-1, 1] and clipped.
    """
    if isinstance(space, spaces.Discrete):
        return int(space.start + action)
    if isinstance(space, spaces.MultiDiscrete):
        return (space.start + action.reshape(space.shape)).astype(space.dtype)
    assert isinstance(space, spaces.Box)
    centre, half_width = _centre_and_half_width(space)
    scaled = centre + action.reshape(space.shape) * half_width
    return scaled.clip(space.low, space.high).astype(space.dtype)


def from_env_action(space: spaces.Space[Any], action: Any) -> Array:
    """Convert an environment's action to the policy's: the inverse of `to_env_action`."""
    if isinstance(space, spaces.Discrete):
        return np.array(np.reshape(action, ()) - space.start, np.int32)
    if isinstance(space, spaces.MultiDiscrete):
        return np.ravel(action - space.start).astype(np.int32)
    assert isinstance(space, spaces.Box)
    centre, half_width = _centre_and_half_width(space)
    return np.ravel((action - centre) / np.where(half_width > 0, half_width, 1)).astype(np.float32)


def _centre_and_half_width(space: spaces.Box) -> tuple[Array, Array]:
    """Return the centre and half the width of a Box. Unbounded dimensions get 0 and 1."""
    bounded = space.bounded_below & space.bounded_above
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    return (low + high) / 2, (high - low) / 2
