"""Makes the registry's description of an algorithm from a user's class."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import TypeAdapter

from rbi.algorithms.common.settings import AgentSettings
from rbi.algorithms.common.spec import AlgorithmSpec, Preset
from rbi.algorithms.extension.algorithm import Algorithm
from rbi.algorithms.extension.extension import Extension
from rbi.algorithms.extension.method import Method
from rbi.errors import RbiError
from rbi.interfaces import AlgorithmBuilder, Spaces
from rbi.settings import SCHEDULED, Table, settings

_EMPTY = Preset({}, {})


@functools.cache
def method_spec(method: type[Method]) -> AlgorithmSpec:
    """Return the description of a whole algorithm."""
    name = method.__name__
    if missing := sorted(method.__abstractmethods__):
        raise RbiError(f"{name} has no method `{missing[0]}`. See docs/how-to/whole-algorithm.md.")
    if AgentSettings not in method.Settings.__mro__:
        raise RbiError(f"{name}.Settings has to derive from rbi.core.AgentSettings.")

    _require_presets(method)

    def build(settings: Any, spaces: Spaces, stack: int) -> AlgorithmBuilder:
        built = method(settings, spaces, stack)
        if not hasattr(built, "batch_spec") or built.batch_spec.on_policy == bool(built.replay):
            raise RbiError(
                f'{name} needs a `batch_spec`, and a `replay` unless its sampler is "fresh". Set '
                "them in `__init__`, or derive its Settings from rbi.core.ReplayAgentSettings."
            )
        return built

    is_decorated = "__pydantic_fields__" in vars(method.Settings)
    return AlgorithmSpec(
        _summary(method),
        method.Settings if is_decorated else settings(method.Settings),
        build,
        {"paper": _EMPTY, "quick": _EMPTY, **method.presets},
        method.action_kinds,
        needs_bounds=True,
    )


@functools.cache
def extended_spec(
    base: AlgorithmSpec, switches: tuple[type[Algorithm], ...], classes: tuple[type[Algorithm], ...]
) -> AlgorithmSpec:
    """Return what `classes` make of a built-in algorithm, with the `switches` beneath them."""
    # A setting of the user's keeps its name, even if rbi has since got a switch of that name.
    own_names = {name for one in classes for name in [one.section or None, *_own_settings(one)]}
    stack = (*(one for one in switches if one.section not in own_names), *classes)
    if len({one.section or one.__name__ for one in stack}) < len(stack):
        raise RbiError(f"{classes[-1].__name__} stacks two classes of one name. Rename one.")
    settings_type, presets = base.settings, base.presets
    for one in stack:
        settings_type, presets = _settings_class(one, settings_type), _presets(one, presets)

    def build(settings: Any, spaces: Spaces, frames: int) -> AlgorithmBuilder:
        enabled = [one for one in stack if _is_enabled(one, settings)]
        return base.build(settings, spaces, frames, functools.partial(Extension, enabled, settings))

    summary = _summary(classes[-1]) if classes else base.summary
    return dataclasses.replace(
        base, summary=summary, settings=settings_type, build=build, presets=presets
    )


def _require_presets(cls: type[Algorithm] | type[Method]) -> None:
    if not all(isinstance(preset, Preset) for preset in cls.presets.values()):
        raise RbiError(
            f'Write {cls.__name__}.presets as {{"quick": rbi.core.Preset(images={{...}}, '
            "vectors={...})}."
        )


def _summary(cls: type) -> str:
    return (inspect.getdoc(cls) or "").partition("\n")[0]


def _is_enabled(algorithm: type[Algorithm], settings: Any) -> bool:
    return not algorithm.section or getattr(getattr(settings, algorithm.section), "enabled", True)


def _presets(algorithm: type[Algorithm], base: Mapping[str, Preset]) -> dict[str, Preset]:
    """Put a class's defaults, and then its own presets, on top of the presets of its base."""
    _require_presets(algorithm)
    defaults = Preset(algorithm.defaults, algorithm.defaults)
    presets = {
        name: preset.merged(defaults).merged(algorithm.presets.get(name, _EMPTY))
        for name, preset in base.items()
    }
    added = {name: one for name, one in algorithm.presets.items() if name not in base}
    return presets | {name: presets["paper"].merged(one) for name, one in added.items()}


def _nested_settings(algorithm: type[Algorithm]) -> Sequence[type]:
    """Return the `Settings` of a class and of its parents."""
    nested = (vars(one)["Settings"] for one in algorithm.__mro__ if "Settings" in vars(one))
    return tuple(dict.fromkeys(nested))


def _own_settings(algorithm: type[Algorithm]) -> list[str]:
    """Return the names that a class adds outside any section."""
    nested = () if algorithm.section else _nested_settings(algorithm)
    return [name for one in nested for name in vars(one)]


def _settings_class(algorithm: type[Algorithm], base: type) -> type:
    """Return a class with the base's settings, and those that `algorithm` and its parents add."""
    if not (nested := _nested_settings(algorithm)) and not algorithm.section:
        return base
    joined = type("Settings", tuple(nested), {"__doc__": _summary(algorithm)})
    hints = typing.get_type_hints(joined, include_extras=True)
    names = sorted({*hints, *dir(joined)} - set(dir(type("", (), {}))))
    taken = {field.name for field in dataclasses.fields(base)}
    for name in taken.intersection([algorithm.section] if algorithm.section else names):
        raise RbiError(
            f"{algorithm.__name__}'s {name} is a setting of "
            f"{getattr(algorithm.base, '__name__', algorithm.base)}. Rename it, or use `defaults`."
        )
    for name in names:
        if not name.startswith("_") and not (name in hints and _has_plain_default(joined, name)):
            raise RbiError(
                f"{algorithm.__name__}.Settings.{name} needs a type, and a number, string, bool or "
                f"tuple as its default. Write it like `{name}: float = 0.5`."
            )
    hints = {name: Annotated[float, SCHEDULED] if h is float else h for name, h in hints.items()}
    if not algorithm.section:
        return settings(type("Settings", (joined, base), {"__annotations__": hints}))
    group = settings(
        type("Settings", (joined,), {"__annotations__": hints, "__doc__": joined.__doc__})
    )
    holder = {
        "__annotations__": {algorithm.section: group},
        "__doc__": base.__doc__,
        algorithm.section: dataclasses.field(default_factory=group),
    }
    return settings(type("Settings", (base,), holder))


def _has_plain_default(holder: type, name: str) -> bool:
    """Return whether a class attribute is immutable, and can be stored in a config."""
    try:
        value = getattr(holder, name)
        TypeAdapter(Table).validate_python({name: value})
    except (AttributeError, ValueError):
        return False
    return not isinstance(value, list | dict)
