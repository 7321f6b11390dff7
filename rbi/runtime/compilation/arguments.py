"""Splits a step's arguments or results into their tensors and the structure that holds them."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

Leaf = Tensor | float


def flatten(value: Any, leaves: list[Leaf]) -> tuple[Any, ...]:
    """Append the tensors and floats in `value` to `leaves`, and return its structure.

    Two values have equal structures if one compiled step serves both: their tensors have the same
    shapes, types and layouts, and all their other parts but floats are equal.

    Raises:
        TypeError: A tensor has a gradient to pass on, which a compiled step can't do.
    """
    if isinstance(value, Tensor):
        if value.requires_grad:
            raise TypeError("a tensor that enters or leaves it is not detached")
        leaves.append(value)
        return Tensor, value.shape, value.dtype, value.is_contiguous() or value.stride()
    if isinstance(value, float):
        leaves.append(value)
        return (float,)
    if isinstance(value, Mapping):
        return dict, tuple(value), *[flatten(item, leaves) for item in value.values()]
    if isinstance(value, tuple | list):
        return type(value), None, *[flatten(item, leaves) for item in value]
    if names := tuple(getattr(value, "__dataclass_fields__", ())):
        return type(value), names, *[flatten(getattr(value, name), leaves) for name in names]
    return object, value


def unflatten(structure: Any, leaves: Iterator[Leaf]) -> Any:
    """Undo `flatten`, with the next of `leaves` in the place of each tensor and float."""
    kind = structure[0]
    if kind is Tensor or kind is float:
        return next(leaves)
    if kind is object:
        return structure[1]
    names, items = structure[1], [unflatten(part, leaves) for part in structure[2:]]
    if names is not None:
        named = dict(zip(names, items, strict=True))
        return named if kind is dict else kind(**named)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
