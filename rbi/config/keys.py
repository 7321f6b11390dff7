"""Nested settings seen as a flat list of dotted keys."""

import ast
import dataclasses
import functools
import inspect
import itertools
import textwrap
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from rbi.aliases import SCHEDULE, current_key
from rbi.settings import CURRICULUM, FIXED, KWARGS, SCHEDULED


class Key(NamedTuple):
    """What is known about one config key."""

    group: type
    """The settings class that has it as a field."""
    name: str
    fixed: bool
    """Whether it can't change on a resume."""
    is_flag: bool
    """Whether its value is true or false."""
    can_be_scheduled: bool

    @property
    def description(self) -> str:
        """Its help, which is the docstring under its field."""
        return _field_docstrings(self.group).get(self.name, "")

    @property
    def section_description(self) -> str:
        """The help of its section, which is the docstring of its class."""
        return inspect.getdoc(self.group) or ""


def keys_of(settings: type, prefix: str = "", fixed: bool = False) -> dict[str, Key]:
    """Return the keys of a settings class and of its groups, in the order of their definition."""
    keys: dict[str, Key] = {}
    for name, field in settings.__pydantic_fields__.items():  # type: ignore[attr-defined]
        is_fixed = fixed or FIXED in field.metadata
        if isinstance(field.annotation, type) and dataclasses.is_dataclass(field.annotation):
            keys |= keys_of(field.annotation, f"{prefix}{name}.", is_fixed)
        else:
            is_flag = bool in (field.annotation, *get_args(field.annotation))
            keys[prefix + name] = Key(
                settings, name, is_fixed, is_flag, SCHEDULED in field.metadata
            )
    return keys


def values_of(settings: Any) -> dict[str, Any]:
    """Return the settings' values by dotted key, as TOML and JSON would give them back."""
    return {
        key: _plain(functools.reduce(getattr, key.split("."), settings))
        for key in keys_of(type(settings))
    }


def canonical(key: str) -> str:
    """Return the one internal spelling of a key: with underscores, and under its current name."""
    return current_key(key.strip().replace("-", "_"))


def split_open_table(key: str) -> tuple[str, str] | None:
    """Split a key within a table of free keys into the table's name and the key within it.

    `env.kwargs.size` gives `env.kwargs` and `size`. Any other kind of key gives None.
    """
    table, dot, name = key.partition(".")
    if dot and table in (SCHEDULE, CURRICULUM):
        return table, name
    section, found, name = key.partition(KWARGS)
    return (section + found[:-1], name) if found else None


@functools.cache
def _field_docstrings(settings: type) -> dict[str, str]:
    """Return the docstring of each field. Pydantic's own reader loses those of inherited ones."""
    found = {}
    for base in reversed(settings.__mro__[:-1]):
        with suppress(OSError, TypeError):  # A class that was typed at a prompt has no source.
            definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for statements in itertools.pairwise(getattr(definition, "body", ())):
                match statements:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found


def _plain(value: Any) -> Any:
    """Return `value` with its tuples as lists."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
