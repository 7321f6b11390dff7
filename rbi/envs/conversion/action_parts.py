"""The two kinds of part that an action space consists of: choices, and numbers."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.errors import RbiError
from rbi.interfaces import UNBOUNDED, Array

MAX_INTEGER_VALUES = 256
"""The most values that an entry of a Box of integers may have. Each value is a choice."""
_SAME_SCALE = 1000
"""Two bounds of one sign that are within this factor are real bounds, however large they are."""


class Choices:
    """A part whose entries are integers from `low` to `high`, which a policy counts from 0."""

    def __init__(self, space: spaces.Space[Any], name: str, low: Any, high: Any) -> None:
        self._space, self._name, self.shape = space, name, space.shape or ()
        self.low, self.high = (
            np.broadcast_to(bound, self.shape).ravel().astype(np.int64) for bound in (low, high)
        )
        self.sizes: Array = self.high - self.low + 1

    def to_env(self, columns: Array) -> Any:
        """Convert a policy's choices [..., entries] to the environment's [..., *shape]."""
        values = (self.low + columns.astype(np.int64)).reshape(columns.shape[:-1] + self.shape)
        if not values.ndim and isinstance(self._space, spaces.Discrete):
            return int(values)
        return values.astype(self._space.dtype)

    def from_env(self, given: Any) -> tuple[Array, Array]:
        """Return N logged values as choices [N, entries], and that none [N] was clipped."""
        values = _rows(given, self._space, self._name)
        wrong = (values < self.low) | (values > self.high) | (values % 1 != 0)
        if wrong.any():
            row = wrong.any(axis=1).argmax()
            raise RbiError(
                f"The {self._name} {values[row].reshape(self.shape)} of step {row} is not in "
                f"{self._space}. Correct it, or give the space that the actions are from."
            )
        return values.astype(np.int64) - self.low, np.zeros(len(values), bool)


class Numbers:
    """A Box of floats, in which a policy's number x stands for `centre + x * scale`."""

    def __init__(self, space: spaces.Box, name: str, version: int) -> None:
        self._space, self._name, self.shape = space, name, space.shape
        low, high = space.low.ravel(), space.high.ravel()
        dtype: np.dtype[Any] = low.dtype
        largest = np.finfo(dtype).max
        self.low, self.high = low.clip(-largest, largest), high.clip(-largest, largest)
        bounded = np.isfinite(low) & np.isfinite(high)
        centre, scale = np.zeros_like(low), np.ones_like(low)
        if version >= 2:
            limit = min(UNBOUNDED, float(largest))
            bounded &= ~((high >= limit) & (high / _SAME_SCALE >= low))
            bounded &= ~((low <= -limit) & (low / _SAME_SCALE <= high))
            # Centre on 0 if it is well inside. Otherwise put the one bound at -1 or at 1.
            scale = np.abs(centre.clip(self.low, self.high)).clip(1, None)
            with np.errstate(over="ignore"):
                centre = centre.clip(self.low + scale, self.high - scale).clip(-largest, largest)
        # Halve first, since the sum or the difference of two bounds can overflow.
        self.centre = np.where(bounded, self.low / 2 + self.high / 2, centre)
        self.scale = np.where(bounded, self.high / 2 - self.low / 2, scale)
        self.bounded = bool(bounded.all())
        self.limits = [(-1.0, 1.0)] * len(low)
        """Where each number is clipped, on the policy's scale."""
        if version >= 2:
            for i in np.flatnonzero(~bounded):
                ends = np.array([low[i], high[i]], float) / scale[i] - float(centre[i] / scale[i])
                self.limits[i] = tuple(ends.clip(-UNBOUNDED, UNBOUNDED).tolist())

    def to_env(self, columns: Array) -> Array:
        """Scale and clip a policy's numbers [..., entries] to the environment's [..., *shape]."""
        with np.errstate(over="ignore"):  # An infinity is clipped like any other excess.
            values = (self.centre + columns * self.scale).clip(self.low, self.high)
        return values.astype(self._space.dtype).reshape(columns.shape[:-1] + self.shape)

    def from_env(self, given: Any) -> tuple[Array, Array]:
        """Return N logged values as a policy's [N, entries], and which [N] were clipped."""
        values = _rows(given, self._space, self._name).astype(np.float64)
        inside, scale = values.clip(self.low, self.high), self.scale.astype(np.float64)
        scale[scale == 0] = 1
        with np.errstate(over="ignore"):
            numbers = (inside / scale - self.centre / scale).astype(np.float32)
            # Compare in the space's own type, so that a rounded bound is not counted.
            clipped = values.astype(self._space.dtype) != inside.astype(self._space.dtype)
        if not np.isfinite(numbers).all():
            raise RbiError(f"The {self._name} is too large for a float32. Scale the actions down.")
        return numbers, clipped.any(axis=1)


def part_of(space: spaces.Space[Any], name: str, version: int) -> Choices | Numbers:
    """Return the converter for a space that is no Tuple or Dict, or raise RbiError."""
    if isinstance(space, spaces.Discrete):
        return Choices(space, name, space.start, int(space.start) + int(space.n) - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return Choices(space, name, space.start, space.start.astype(np.int64) + (space.nvec - 1))
    if isinstance(space, spaces.MultiBinary):
        return Choices(space, name, 0, 1)
    if not isinstance(space, spaces.Box):
        raise RbiError(
            f"No algorithm supports the {name} space {space}. Wrap the environment so that it "
            "takes a Discrete, MultiDiscrete, MultiBinary or Box, or a Tuple or Dict of those."
        )
    if space.low.dtype.kind == "f":
        return Numbers(space, name, version)
    widths = space.high.astype(object) - space.low.astype(object)  # Python's ints don't overflow.
    if np.any(widths >= MAX_INTEGER_VALUES):
        raise RbiError(
            f"The {name} space {space} holds integers, so each value is a separate choice, and an "
            f"entry may have {MAX_INTEGER_VALUES} at most. Declare a Box of floats and round in "
            "the environment, or declare a MultiDiscrete."
        )
    return Choices(space, name, space.low, space.high)


def _rows(given: Any, space: spaces.Space[Any], name: str) -> Array:
    """Check that `given` is N finite values of a space's shape, or flat; return [N, entries]."""
    shape = space.shape or ()
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise RbiError(f"The {name}s differ in shape. Give each the shape {shape}.") from error
    entries = math.prod(shape)
    shapes = (shape, (entries,), ()) if entries == 1 else (shape, (entries,))
    if values.dtype.kind not in "biuf" or not values.ndim or values.shape[1:] not in shapes:
        raise RbiError(
            f"The {name}s have shape {values.shape} and type {values.dtype}, but {space} takes "
            f"numbers of shape {shape} for each step. Make the two agree."
        )
    if not np.isfinite(values).all():
        raise RbiError(f"The {name} holds NaN or infinity. Correct or remove those steps.")
    return values.reshape(len(values), entries)
