"""The building blocks of settings classes: the decorator, field types and dotted keys."""

import functools
import math
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

Count = Annotated[int, Field(ge=0, le=10**15)]
PositiveCount = Annotated[int, Field(ge=1, le=10**15)]
Size = Annotated[int, Field(ge=1, le=2**16)]
SizeOrZero = Annotated[int, Field(ge=0, le=2**16)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Discount = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


def storable(value: Any) -> Any:
    """Return `value` as plain data, or raise ValueError unless both TOML and JSON can hold it."""
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {name: storable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError(
        f"{value!r} can't be stored in a config. Use text, finite numbers, true, false, lists and "
        "tables, or pass it in a function of your own that makes the environment"
    )


Table = Annotated[dict[str, Any], BeforeValidator(storable)]
"""A table whose keys the user chooses, such as `env.kwargs`."""

FIXED = "fixed"
"""Marks a setting or group that stored weights or experience depend on. No resume can change it."""

SCHEDULED = "scheduled"
"""Marks a number that is read again each time it is needed, so that a schedule may change it."""

KWARGS = ".kwargs."
"""Within a dotted key, what follows this is a key that the user chose."""

CURRICULUM = "curriculum"
"""The setting whose table holds a value for each of some attributes of the environment."""

_Class = TypeVar("_Class", bound=type)
_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


@dataclass_transform(kw_only_default=True, frozen_default=True)
def settings(cls: _Class) -> _Class:
    """Make `cls` a frozen, validated dataclass. Its field docstrings are the help of its keys."""
    return cast(_Class, dataclass(cls, frozen=True, kw_only=True, config=_CHECKED))


def switch_of(key: str) -> str:
    """Return the key that turns on the section of `key`, if the config has such a key."""
    return f"{key.rpartition('.')[0]}.enabled"


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn values by dotted key into nested tables."""
    tables: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        functools.reduce(lambda table, s: table.setdefault(s, {}), sections, tables)[name] = value
    return tables


def flatten(tables: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """Turn nested tables into pairs of a dotted key and its value.

    A key comes twice if it was written in two ways. A table within `kwargs` stays one value.
    """
    pairs = []
    for name, value in tables.items():
        if isinstance(value, Mapping) and KWARGS not in f"{prefix}{name}":
            pairs += flatten(value, f"{prefix}{name}.")
        else:
            pairs.append((f"{prefix}{name}", value))
    return pairs
