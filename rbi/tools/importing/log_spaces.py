"""Infers the spaces of a log, and arranges its columns as the values of a space.

An inferred space is described as in the `env.kwargs` of an `outside/NAME` environment.
"""

import logging
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.errors import RbiError
from rbi.interfaces import Array, Arrays
from rbi.tools.importing.roles import listed, part_name

_MOST_CHOICES = 1024
_SMALLEST_IMAGE = 8
_log = logging.getLogger(__name__)


def infer_observation_space(columns: Arrays) -> dict[str, Any]:
    """Describe the space of these columns [N, ...]: one vector, one image, or a Dict of them."""
    first, *others = columns.values()
    if all(map(part_name, columns)) or (others and any(v.ndim > 2 for v in columns.values())):
        return {part_name(name) or name: _part_space(values) for name, values in columns.items()}
    if not others and first.size == len(first) and first.dtype.kind in "iu" and first.min() >= 0:
        _log.warning(
            "The observation is read as a quantity. If it numbers states, give --set "
            "'env.kwargs.observation={choices=%d}'.",
            int(first.max()) + 1,
        )
    return _part_space(_joined(columns.values()))


def infer_action_space(columns: Arrays) -> dict[str, Any]:
    """Describe the space of these columns [N, ...]: choices if all are whole, or else a Box."""
    given = _joined(columns.values())
    values = given.reshape(len(given), -1).astype(float)
    low, high = values.min(axis=0), values.max(axis=0)
    if (values % 1).any():
        if low.min() >= -1 and high.max() <= 1:
            return {"low": [-1.0] * len(low), "high": [1.0] * len(low)}
        margin = low == high  # A Box needs some width.
        return {"low": (low - margin).tolist(), "high": (high + margin).tolist()}
    start = int(min(low.min(), 0))
    if high.max() - start >= _MOST_CHOICES or (start and len(low) > 1):
        raise RbiError(
            f"The actions are whole numbers from {low.min():.0f} to {high.max():.0f}, which may be "
            "choices or quantities. Give their space, as in --set 'env.kwargs.action={choices=5}' "
            "or --set 'env.kwargs.action={low=[-9], high=[9]}'."
        )
    if _is_one_hot(values):
        _log.warning("The actions are read as one-hot. If not, set env.kwargs.action.")
        return {"choices": len(low)}
    if given.dtype.kind == "f":
        _log.warning("All actions are whole, and are read as choices. See env.kwargs.action.")
    if len(low) > 1:
        return {"choices": [int(most) + 1 for most in high]}
    count = int(high[0]) + 1 - start
    if never := count - len(np.unique(values)):
        _log.warning(
            "%d of the actions from %d to %d are never taken. If they do not exist, number the "
            "others one by one, or set env.kwargs.action.",
            *(never, start, high[0]),
        )
    return {"choices": count} | ({"start": start} if start else {})


def arranged(columns: Arrays, space: spaces.Space[Any], role: str) -> Any:
    """Return the columns [N, ...] of a role as N values of `space`, in Gymnasium's batched form.

    A Dict takes its parts by name. Otherwise the columns are joined in their order.
    """
    if isinstance(space, spaces.Dict):
        by_key = {part_name(name) or name: values for name, values in columns.items()}
        if by_key.keys() != space.keys():
            raise RbiError(
                f"The {role} has the parts {listed(list(space))}, but its columns are "
                f"{listed(list(columns))}. Give a column of each name."
            )
        return {key: arranged({key: by_key[key]}, space[key], role) for key in space}
    values = _joined(columns.values())
    flat, shape = values.reshape(len(values), -1), values.shape[1:]
    if isinstance(space, spaces.Tuple):
        sizes = [math.prod(part.shape or ()) for part in space]
        if sum(sizes) == flat.shape[1]:
            pieces = zip(np.split(flat, np.cumsum(sizes)[:-1], axis=1), space, strict=True)
            return tuple(arranged({role: piece}, part, role) for piece, part in pieces)
    elif isinstance(space, spaces.Discrete) and flat.shape[1] == space.n and _is_one_hot(flat):
        return flat.argmax(axis=1) + space.start
    elif space.shape is not None:
        is_flattened = len(shape) == 1 and shape[0] == math.prod(space.shape)
        if is_flattened or _squeezed(shape) == _squeezed(space.shape):
            return values.reshape(len(values), *space.shape)
    raise RbiError(
        f"The {role} in {listed(list(columns))} has the shape {shape}, which does not fit "
        f"{space!s:.200}. Make them agree with --column, --game or env.kwargs."
    )


def _part_space(values: Array) -> dict[str, Any]:
    """Describe the space of an image or of a vector [N, ...]."""
    shape = list(values.shape[1:])
    while len(shape) > 3 and 1 in shape:  # Such as the axis of SB3's one environment.
        shape.remove(1)
    if len(shape) < 2 or sorted(shape)[-2] < _SMALLEST_IMAGE:
        is_grid = values.dtype == np.uint8 and len(_squeezed(shape)) > 1 and len(shape) < 4
        return {"image": shape} if is_grid else {"shape": [math.prod(shape)]}
    low, high = values.min(), values.max()
    if len(shape) < 4 and values.dtype.kind in "iu" and low >= 0 and high <= 255:
        return {"image": shape}
    if low >= 0 and high <= 255:
        return {"shape": shape, "low": 0.0, "high": 1.0 if high <= 1 else 255.0}
    return {"shape": shape}


def _joined(columns: Iterable[Array]) -> Array:
    """Join columns [N, ...] into one vector [N, D]. A single column keeps its shape."""
    first, *others = columns
    if not others:
        return first
    return np.concatenate([one.reshape(len(one), -1) for one in (first, *others)], axis=1)


def _is_one_hot(values: Array) -> bool:
    is_binary = values.shape[1] > 1 and ((values == 0) | (values == 1)).all()
    return bool(is_binary and (values.sum(axis=1) == 1).all())


def _squeezed(shape: Iterable[int]) -> list[int]:
    return [size for size in shape if size != 1]
