"""Converts actions between an environment's action space and the arrays of a policy.

A policy's action is flat, whatever the space: first its choices, each counted from 0, and then its
numbers, whose bounds are at -1 and 1. The parts of a Tuple or a Dict follow in the space's order.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.envs.conversion.action_parts import Choices, Numbers, part_of
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import ActionKind, ActionSpec, Array


class ActionCodec:
    """Converts the actions of one space, or raises RbiError if no algorithm can act in it."""

    def __init__(self, space: spaces.Space[Any], settings: EnvSettings, masked: bool) -> None:
        self.space = space
        leaves = named_leaves(space, None, "action")
        self.parts = [part_of(leaf, name, settings.version) for name, leaf, _ in leaves]
        choices = [part for part in self.parts if isinstance(part, Choices)]
        numbers = [part for part in self.parts if isinstance(part, Numbers)]
        self.columns: dict[Choices | Numbers, slice] = {}
        self._width = 0
        for part in sorted(self.parts, key=lambda part: isinstance(part, Numbers)):
            start, self._width = self._width, self._width + math.prod(part.shape)
            self.columns[part] = slice(start, self._width)
        if not self._width:
            raise RbiError(f"The action space {space} is empty. Give it something to choose.")
        sizes = tuple(size for part in choices for size in part.sizes.tolist())
        count = self._width - len(sizes)
        kind: ActionKind = "Mixed" if sizes and count else "MultiDiscrete" if sizes else "Box"
        if isinstance(space, spaces.Discrete):
            self.spec = ActionSpec(sizes[0], masked=masked)
        else:
            bounded = all(part.bounded for part in numbers)
            limits = tuple(pair for part in numbers for pair in part.limits)
            limits = limits if set(limits) - {(-1, 1)} else ()
            self.spec = ActionSpec(
                sum(sizes) + count, kind, sizes, masked, bounded=bounded, limits=limits
            )

    def to_env(self, action: Array) -> Any:
        """Convert one of a policy's actions to a member of the space. Numbers are clipped."""
        if isinstance(self.space, spaces.Discrete):
            return int(self.space.start) + int(action)
        return self._nested(action)

    def to_env_batched(self, actions: Array) -> Any:
        """Convert a policy's actions [N, ...] to the batched form that a `VectorEnv` takes."""
        return self._nested(actions.reshape(len(actions), self._width))

    def from_env_batched(self, actions: Any) -> tuple[Array, int]:
        """Convert N logged actions, in Gymnasium's batched form, to a policy's [N, ...].

        Returns:
            The actions, and how many of them lay outside the bounds of a Box and were clipped.

        Raises:
            RbiError: If a type or a shape is wrong, a number is not finite, or a choice is not in
                its space.
        """
        if actions is None:
            raise RbiError(f"There are no actions. Give members of {self.space}.")
        leaves = named_leaves(self.space, actions, "action")
        results = [part.from_env(leaf[2]) for part, leaf in zip(self.parts, leaves, strict=True)]
        if len(counts := {len(values) for values, _ in results}) > 1:
            raise RbiError(
                f"The parts of the actions have {sorted(counts)} rows. Give one for each step."
            )
        converted = self.spec.blank(count := counts.pop())
        columns, clipped = converted.reshape(count, self._width), np.zeros(count, bool)
        for part, (values, outside) in zip(self.parts, results, strict=True):
            columns[:, self.columns[part]] = values
            clipped |= outside
        return converted, int(clipped.sum())

    def _nested(self, actions: Array) -> Any:
        """Convert flat actions [..., width] to the space's own tuples, dicts and arrays."""
        values = [part.to_env(actions[..., self.columns[part]]) for part in self.parts]
        return _nest(self.space, iter(values))


def named_leaves(
    space: spaces.Space[Any], value: Any, name: str
) -> Iterator[tuple[str, spaces.Space[Any], Any]]:
    """Yield the name, the space and the value of each part of nested Tuples and Dicts.

    A `value` of None is None in every part. Any other has to be nested as the space is.
    """
    if isinstance(space, spaces.Dict):
        parts: Mapping[Any, spaces.Space[Any]] = space.spaces
        fits = isinstance(value, Mapping) and value.keys() == parts.keys()
        form = f"a dict with the keys {list(parts)}"
    elif isinstance(space, spaces.Tuple):
        parts = dict(enumerate(space.spaces))
        fits = isinstance(value, tuple | list) and len(value) == len(parts)
        form = f"a tuple of {len(parts)} parts"
    else:
        yield name, space, value
        return
    if value is not None and not fits:
        raise RbiError(f"The {name} does not have the parts of {space}. Give {form}.")
    for key, part in parts.items():
        yield from named_leaves(part, None if value is None else value[key], f"{name}/{key}")


def _nest(space: spaces.Space[Any], leaves: Iterator[Any]) -> Any:
    """Arrange the values of a space's parts in its tuples and dicts: `named_leaves` in reverse."""
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, leaves) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, leaves) for part in space.spaces)
    return next(leaves)
