"""Joining, splitting and slicing flat dictionaries of tensors, such as state dicts."""

from collections.abc import Mapping
from typing import TypeVar

from torch import Tensor

from rbi.interfaces import Tensors

_Value = TypeVar("_Value")


def with_prefixes(**parts: Mapping[str, _Value]) -> dict[str, _Value]:
    """Join dictionaries into one, with keys `part.name`."""
    return {f"{part}.{name}": v for part, values in parts.items() for name, v in values.items()}


def strip_prefix(values: Mapping[str, _Value], part: str) -> dict[str, _Value]:
    """Return one of the dictionaries that `with_prefixes` joined."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): v for name, v in values.items() if name.startswith(prefix)}


def slice_time(tensors: Tensors, start: int, end: int) -> dict[str, Tensor]:
    """Return the times from `start` up to `end` of each tensor [T, ...]."""
    return {name: values[start:end] for name, values in tensors.items()}
