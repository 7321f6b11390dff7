"""The former names of config keys, which keep working as quiet aliases.

A key is given its current name as soon as it is read, so that the rest of the package knows only
that one. The former names are added back where settings are handed to the user's programs.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, TypeVar

RENAMED_KEYS = {
    "actors.players": "actors.num_envs",
    "eval.players": "eval.workers",
    "exploration.base": "exploration.epsilon",
    "exploration.floor_steps": "exploration.decay_steps",
}
"""The current name of each key that was renamed, by its former name."""

SCHEDULE = "schedule"
"""The setting whose table holds a schedule for each of some other config keys."""

_Class = TypeVar("_Class", bound=type)


def current_key(key: str) -> str:
    """Return the current name of a config key, or of a key of the form `schedule.KEY`."""
    prefix = f"{SCHEDULE}." if key.startswith(f"{SCHEDULE}.") else ""
    name = key.removeprefix(prefix)
    return prefix + RENAMED_KEYS.get(name, name)


def current_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` under the current names, in the schedule table too.

    If a key comes under both names, the later one wins.
    """
    renamed = {current_key(key): value for key, value in values.items()}
    if isinstance(schedule := renamed.get(SCHEDULE), Mapping):
        renamed[SCHEDULE] = {RENAMED_KEYS.get(key, key): value for key, value in schedule.items()}
    return renamed


def with_former_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each renamed key once more, under its former name."""
    both = dict(values) | {old: values[new] for old, new in RENAMED_KEYS.items() if new in values}
    schedule = values.get(SCHEDULE)
    if isinstance(schedule, dict) and schedule.keys() & RENAMED_KEYS.values():
        both[SCHEDULE] = _ScheduleTable(schedule)
    return both


def schedule_metrics(scheduled: Mapping[str, float]) -> dict[str, float]:
    """Return the scheduled settings' values as metrics, under current and former names alike."""
    return {f"schedule/{key}": value for key, value in with_former_keys(scheduled).items()}


def with_former_attributes(section: str) -> Callable[[_Class], _Class]:
    """Return a decorator that gives the settings class of `section` its former field names."""

    def decorate(cls: _Class) -> _Class:
        for old, new in RENAMED_KEYS.items():
            old_section, _, old_name = old.rpartition(".")
            if old_section == section:
                setattr(cls, old_name, property(attrgetter(new.rpartition(".")[2])))
        return cls

    return decorate


class _ScheduleTable(dict[str, Any]):
    """A schedule table that lists each key once, but is found and compared under either name."""

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[RENAMED_KEYS[key]]

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(RENAMED_KEYS.get(key, key))

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(RENAMED_KEYS.get(key, key), default)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and current_keys(self) == current_keys(other)

    def __ne__(self, other: object) -> bool:
        return not self == other
