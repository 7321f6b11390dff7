"""Sets of named tensors: joined, taken apart and sliced."""

from collections.abc import Mapping
from typing import TypeVar

from torch import Tensor

from rbi.interfaces import Tensors

_Leaf = TypeVar("_Leaf")


def with_prefixes(**parts: Mapping[str, _Leaf]) -> dict[str, _Leaf]:
    return {f"{part}.{name}": value for part, tree in parts.items() for name, value in tree.items()}


def strip_prefix(tree: Mapping[str, _Leaf], part: str) -> dict[str, _Leaf]:
    prefix = f"{part}."
    return {name.removeprefix(prefix): v for name, v in tree.items() if name.startswith(prefix)}


def slice_time(tree: Tensors, start: int, end: int) -> dict[str, Tensor]:
    """A stretch of time of tensors [T, ...]."""
    return {name: values[start:end] for name, values in tree.items()}
