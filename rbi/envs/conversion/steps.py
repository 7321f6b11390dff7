"""Checks what an environment's `reset` and `step` return, apart from the observation itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rbi.errors import RbiError
from rbi.interfaces import Array

_SEQUENCES, _MAPPINGS = (tuple, list), (dict, Mapping)
_LARGEST_FLOAT32 = np.finfo(np.float32).max
_OLD_GYM = (
    "That is the interface of the old Gym. Port it to Gymnasium, or wrap it in Shimmy's "
    "GymV21CompatibilityV0."
)


def unpack_reset(result: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return the observation and the info that `reset` gave, or raise RbiError."""
    if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping):
        return result[0], result[1]
    is_pair = isinstance(result, tuple) and len(result) == 2
    raise RbiError(
        "The environment's reset has to return (observation, info), where info is a dict, but it "
        f"returned {result!r:.200}. "
        + ("Return {} as the info." if is_pair or result is None else _OLD_GYM)
    )


def unpack_step(result: Any) -> tuple[Any, Any, Any, Any, Mapping[str, Any]]:
    """Return the observation, reward, terminated, truncated and info of `step`, or raise."""
    is_sequence = isinstance(result, _SEQUENCES)
    if is_sequence and len(result) == 5 and isinstance(result[4], _MAPPINGS):
        return result
    if not is_sequence:
        problem = f"a {type(result).__name__}. Return those five."
    elif len(result) == 5:
        problem = f"the info {result[4]!r:.80}. Return a dict, such as {{}}."
    else:
        problem = f"{len(result)} values. {_OLD_GYM if len(result) == 4 else 'Return those five.'}"
    raise RbiError(
        "The environment's step has to return (observation, reward, terminated, truncated, info), "
        f"but it returned {problem}"
    )


def checked_rewards(values: Any) -> Array:
    """Return N rewards as float32 [N]. Each is a finite number, or an array that holds one."""
    return finite_float32(_scalars(values, "reward", "one number"), "reward")


def finite_float32(values: Array, name: str) -> Array:
    """Return a float32 copy of numbers, or raise RbiError if one of them would not be finite."""
    # Unlike isfinite, this also finds what would overflow. NaN compares as false.
    if values.dtype.kind == "f" and np.count_nonzero(abs(values) <= _LARGEST_FLOAT32) < values.size:
        raise RbiError(
            f"The environment's {name} holds NaN or infinity. Make it return finite numbers that "
            "fit a float32."
        )
    return values.astype(np.float32)


def checked_flags(values: Any, name: str) -> Array:
    """Return N values of `terminated` or `truncated` as bool [N]. Each is a bool, 0 or 1."""
    flags = _scalars(values, name, "True or False")
    if flags.dtype != bool and (wrong := flags[(flags != 0) & (flags != 1)]).size:
        raise RbiError(
            f"The environment's {name} is {wrong[0]}. Make it True or False, and check the order "
            "(observation, reward, terminated, truncated, info)."
        )
    return flags.astype(bool)


def _scalars(values: Any, name: str, wanted: str) -> Array:
    """Return N numbers as an array [N], each of which may have come in an array of its own."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biuf" and array.size == len(values):
            return array.reshape(len(values))
    except (ValueError, TypeError, RuntimeError):  # They differ in shape, or are not numbers.
        pass
    numbers = []
    for value in values:
        try:
            number = value.item() if hasattr(value, "item") else np.asarray(value).item()
        except (ValueError, RuntimeError):
            number = None
        if not isinstance(number, int | float):
            raise RbiError(f"The environment's {name} is {value!r:.80}. Make it {wanted}.")
        numbers.append(number)
    return np.array(numbers, float)
