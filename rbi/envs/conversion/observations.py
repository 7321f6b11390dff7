"""Checks observations against their space, and converts them to the arrays that are stored.

An observation becomes named parts: uint8 images [H, W] or [H, W, C], and flat vectors.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from rbi.envs.conversion.images import ImageFormat
from rbi.envs.conversion.steps import finite_float32
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import OBSERVATION, Array, ObservationSpec

Path: TypeAlias = tuple[str | int, ...]
"""The keys and indices that lead to a part of a nested observation."""

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_MOST_CATEGORIES = 2**20


class Leaf:
    """One space within the observation that is not a Dict or a Tuple."""

    def __init__(self, space: spaces.Space[Any], path: Path, settings: EnvSettings) -> None:
        self.space: Any = space
        self.path, self.name = path, _name(path)
        self.is_array = isinstance(space, _ARRAY_SPACES)
        """Any other space of a fixed size is flattened by Gymnasium."""
        self.image = ImageFormat.of(space, settings) if isinstance(space, spaces.Box) else None
        self._bounds: tuple[Any, Any] | None = None
        """The values that can be stored without being changed, if there is such a limit."""
        self.offsets: Array | None = None
        """For categories, what turns each into the index of its one-hot entry."""
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, int)
            self._bounds, self.categories = (space.start, space.start + sizes - 1), int(sizes.sum())
            self.offsets = sizes.cumsum() - sizes.ravel() - np.ravel(space.start)
            if self.categories > _MOST_CATEGORIES:
                raise RbiError(
                    f"The {self.name} has {self.categories:,} categories, and at most "
                    f"{_MOST_CATEGORIES:,} can be one-hot encoded. Give it as numbers in a Box."
                )
        elif isinstance(space, spaces.MultiBinary):
            self._bounds = 0, 1
        elif self.image and space.dtype == np.uint8:
            self._bounds = 0, 255

    def find(self, observation: Any) -> Any:
        """Return this part of an observation, or of a batch of them."""
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise RbiError(
                f"The environment gave no {self.name}, which its observation_space has: it gave "
                f"{observation!r:.200}. Make the two agree."
            ) from error
        return observation

    def copy(self, observation: Any) -> Any:
        """Return a copy of this part of an observation, which its environment can't overwrite."""
        value = self.find(observation) if self.path else observation
        if not self.is_array:
            return spaces.flatten(self.space, value)
        try:
            return np.array(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise self._mismatch(f"of {value!r:.200}") from error

    def convert(self, values: Array) -> Array:
        """Check the values [N, *shape] of this part, and return them as they are stored."""
        if not self.is_array:
            return values
        self._check(values)
        if self.image:
            return self.image.convert(values)
        flat = values.reshape(len(values), -1)
        if self.offsets is not None:
            one_hot = np.zeros((len(flat), self.categories), np.uint8)
            one_hot[np.arange(len(flat))[:, None], flat.astype(int) + self.offsets] = 1
            return one_hot
        if isinstance(self.space, spaces.MultiBinary):
            return flat.astype(np.uint8)
        return finite_float32(flat, self.name)

    def blank(self) -> Array:
        """Return a valid value of this part, as `copy` would."""
        if not self.is_array:
            return np.zeros(spaces.flatdim(self.space))
        lowest = self.image.low if self.image else getattr(self.space, "start", 0)
        return np.full(self.space.shape or (), lowest)

    def stack(self, values: Sequence[Array]) -> Array:
        """Join N copies into one array [N, ...]."""
        try:
            return np.array(values)
        except ValueError:
            shape = next(value.shape for value in values if value.shape != self.space.shape)
            raise self._mismatch(f"of shape {shape}") from None

    def _check(self, values: Array) -> None:
        """Raise RbiError for whatever would be stored as something else."""
        kind = values.dtype.kind
        if kind not in "biuf":
            raise self._mismatch(f"of {np.asarray(values[0]).tolist()!r:.200}")
        if values.shape[1:] != self.space.shape and not (
            isinstance(self.space, spaces.Discrete) and values.size == len(values)
        ):
            raise self._mismatch(f"of shape {values.shape[1:]}")
        if self._bounds is None:
            if self.image:
                self._check_float_image(values)
            return
        if self.image and values.dtype == np.uint8:
            return
        if kind == "f" and (wrong := values[values != np.rint(values)]).size:
            finite_float32(values, self.name)
            raise self._mismatch(f"of type {values.dtype}, with values such as {wrong[0]:.4g}")
        low, high = self._bounds
        if (outside := (values < low) | (values > high)).any():
            raise self._mismatch(f"with the value {values[outside][0]}")

    def _check_float_image(self, values: Array) -> None:
        """Pixels a little outside their bounds are clipped, but another scale is refused."""
        assert self.image
        extremes = finite_float32(np.array([values.min(), values.max()], float), self.name)
        levels = (extremes - self.image.low) * self.image.gain
        if levels[0] < -255 * 0.1 or levels[1] > 255 * 1.1:
            raise self._mismatch(f"with values from {extremes[0]:.4g} to {extremes[1]:.4g}")

    def _mismatch(self, given: str) -> RbiError:
        shape = "" if isinstance(self.space, spaces.Discrete) else f", of shape {self.space.shape}"
        return RbiError(
            f"The environment gave an {self.name} {given}, but its observation_space says "
            f"{self.space!s:.200}{shape}. Make the two agree."
        )


class ObservationCodec:
    """Checks and converts the observations of one space.

    Each entry of a Dict is a part of its own. A Tuple is one vector, unless it holds an image.
    """

    def __init__(self, space: spaces.Space[Any], settings: EnvSettings) -> None:
        if not isinstance(space, spaces.Space):
            raise RbiError(
                f"The environment's observation_space is {space!r:.200}. Make it a space of "
                "gymnasium.spaces; those of the old gym package do not work."
            )
        self._settings = settings
        self.left_out: dict[str, spaces.Space[Any]] = {}
        """The parts that no network can read, such as text, by name."""
        self.parts = dict(self._split(space, ()))
        self.leaves = [leaf for leaves in self.parts.values() for leaf in leaves]
        if not self.parts:
            raise RbiError(
                f"The observation space {space!s:.200} has no part of a fixed size. Wrap the "
                "environment so that it gives a Box, a Discrete, or a Dict or Tuple of them."
            )
        samples = self._convert([leaf.blank()[None] for leaf in self.leaves])
        self.specs = {
            name: ObservationSpec(v.shape[1:], v.dtype.name) for name, v in samples.items()
        }

    def notices(self) -> list[str]:
        """Return what the user should know about how the observations are read."""
        notices = [
            f"The {name} is left out, since no network can read a {type(space).__name__}."
            for name, space in self.left_out.items()
        ]
        for leaf in self.leaves:
            if leaf.image and leaf.image.is_guess:
                height, width = (leaf.space.shape[axis] for axis in leaf.image.image_axes)
                notices.append(
                    f"The {leaf.name} of shape {leaf.space.shape} is read as a {height}x{width} "
                    'image. If that is wrong, set env.channels to "first", "last" or "none".'
                )
            if leaf.image and leaf.space.dtype.kind == "f" and self._settings.channels == "auto":
                notices.append(
                    f"The {leaf.name} is read as an image, and stored in 256 levels. To keep it "
                    'as a vector of floats, set env.channels = "none".'
                )
        return notices

    def copy(self, observation: Any) -> list[Any]:
        """Copy what is used of an observation, for `encode_copies`."""
        return [leaf.copy(observation) for leaf in self.leaves]

    def encode_copies(self, copies: Sequence[Sequence[Any]]) -> dict[str, Array]:
        """Return the parts [N, ...] of N observations that `copy` has copied."""
        by_leaf = zip(self.leaves, zip(*copies, strict=True), strict=True)
        return self._convert([leaf.stack(values) for leaf, values in by_leaf])

    def encode(self, observations: Sequence[Any]) -> dict[str, Array]:
        """Return the parts [N, ...] of N observations."""
        return self.encode_copies([self.copy(observation) for observation in observations])

    def encode_batched(self, batch: Any, count: int) -> dict[str, Array]:
        """Return the parts [N, ...] of `count` observations in Gymnasium's batched form."""
        arrays = []
        for leaf in self.leaves:
            if leaf.is_array:
                values = leaf.copy(batch)
            else:
                values = np.array([spaces.flatten(leaf.space, one) for one in leaf.find(batch)])
            if values.shape[:1] != (count,):
                raise RbiError(
                    f"The {leaf.name} has the shape {values.shape}, but should hold {count} "
                    "observations along its first axis. Make the two agree."
                )
            arrays.append(values)
        return self._convert(arrays)

    def _convert(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """Convert each leaf's values [N, ...], and join those that make one part."""
        remaining, parts = iter(arrays), {}
        for name, leaves in self.parts.items():
            converted = [leaf.convert(next(remaining)) for leaf in leaves]
            if name == leaves[0].name and leaves[0].is_array:
                parts[name] = converted[0]
            else:
                parts[name] = np.concatenate(converted, axis=1, dtype=np.float32)
        return parts

    def _split(self, space: spaces.Space[Any], path: Path) -> Iterator[tuple[str, list[Leaf]]]:
        """Yield the name of each part of a space, with the leaves that make it up."""
        if isinstance(space, spaces.Dict):
            for key, subspace in space.items():
                yield from self._split(subspace, (*path, key))
            return
        leaves = list(self._leaves(space, path))
        if any(leaf.image for leaf in leaves):
            yield from ((leaf.name, [leaf]) for leaf in leaves)
        elif leaves:
            yield _name(path), leaves

    def _leaves(self, space: spaces.Space[Any], path: Path, nested: bool = False) -> Iterator[Leaf]:
        is_old = self._settings.version == 1
        if isinstance(space, spaces.Dict | spaces.Tuple):
            children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            for key, subspace in children:
                yield from self._leaves(subspace, (*path, key), nested=True)
        elif _is_flattenable(space) and (is_old or not isinstance(space, spaces.Text)):
            leaf = Leaf(space, path, self._settings)
            if is_old and nested and leaf.image:  # Version 1 flattened an image within a Tuple.
                leaf = Leaf(spaces.Box(0, 255, space.shape, np.float32), path, self._settings)
            yield leaf
        else:
            self.left_out[_name(path)] = space


def _name(path: Path) -> str:
    return "/".join([OBSERVATION, *map(str, path)])


def _is_flattenable(space: spaces.Space[Any]) -> bool:
    """Return whether a space's values can be turned into a fixed number of numbers."""
    try:
        return space.is_np_flattenable and spaces.flatdim(space) > 0
    except NotImplementedError:
        return False
