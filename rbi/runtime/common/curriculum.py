"""The curriculum: values for attributes of the training environments, which change over a run."""

from collections.abc import Mapping
from typing import Any

from rbi.algorithms.common.schedules import value_at
from rbi.config.config import Config
from rbi.errors import RbiError, did_you_mean
from rbi.settings import CURRICULUM, storable


class Curriculum:
    """Gives each attribute's value: a callback's, its schedule's, or else the config's."""

    def __init__(self, config: Config) -> None:
        self._initial = config.run.curriculum
        self._schedules = {
            name: points
            for name in self._initial
            if (points := config.agent.schedule.get(f"{CURRICULUM}.{name}"))
        }
        self._chosen: dict[str, Any] = {}
        self.changes = 0
        """How often `set` has changed a value."""

    def values(self, fraction: float) -> dict[str, Any]:
        """Return the values by attribute, for when this fraction of the run is done."""
        values = self._initial | self._chosen
        for name, points in self._schedules.items():
            start = self._initial[name]
            value = value_at(start, points, fraction)
            is_whole = isinstance(start, int) and all(one.is_integer() for _, one in points)
            values[name] = round(value) if is_whole else value
        return values

    def metrics(self, fraction: float) -> dict[str, float]:
        """Return the values that are numbers, by the names that they are logged under."""
        return {
            f"{CURRICULUM}/{name}": float(value)
            for name, value in self.values(fraction).items()
            if isinstance(value, int | float)
        }

    def set(self, name: str, value: Any) -> None:
        """Give an attribute that has no schedule a new value."""
        key = f"{CURRICULUM}.{name}"
        if name not in self._initial:
            raise RbiError(
                f"The run's curriculum has no {name!r}.{did_you_mean(name, self._initial)} Give "
                f"its first value in the config, as {key}."
            )
        if name in self._schedules:
            raise RbiError(f"{key} follows a schedule. Remove schedule.{key} to set it yourself.")
        try:
            value = storable(value.tolist() if hasattr(value, "tolist") else value)
        except ValueError:
            raise RbiError(
                f"{key} can't be {value!r}. Use text, finite numbers, booleans, lists and dicts."
            ) from None
        self.changes += value != self._chosen.get(name, self._initial[name])
        self._chosen[name] = value

    def state(self) -> dict[str, Any]:
        """Return, for each value that was set, the config's value and that one."""
        return {name: [self._initial[name], value] for name, value in self._chosen.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Return to a `state`, except where the config has been given another value since."""
        self._chosen = {
            name: value
            for name, (initial, value) in state.items()
            if self._initial.get(name) == initial
        }
