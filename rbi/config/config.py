"""A run's whole config, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import ValidationError

from rbi.algorithms.common.schedules import working_copy
from rbi.algorithms.registry import find_algorithm, require_served
from rbi.aliases import SCHEDULE, current_keys
from rbi.config.keys import Key, keys_of, values_of
from rbi.config.settings import RunSettings
from rbi.envs.games import find_game
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError, did_you_mean
from rbi.interfaces import AlgorithmBuilder, Spaces
from rbi.settings import nest


@dataclass(frozen=True)
class Config:
    """The user sees `run` and `agent` as one set of keys."""

    algorithm: str
    game: str
    preset: str
    run: RunSettings
    agent: Any
    """The algorithm's own settings."""

    @classmethod
    def from_values(
        cls,
        algorithm: str,
        game: str,
        values: Mapping[str, Any],
        origins: Mapping[str, str] | None = None,
    ) -> Self:
        """Check values by dotted key. A missing key gets its class's default, not a preset's."""
        origins = origins or {}
        values = current_keys(values)
        preset = values.pop("preset")
        classes = (RunSettings, find_algorithm(algorithm).settings)
        keys = all_keys(algorithm)
        for key, value in values.items():
            if key not in keys:
                raise RbiError(_at(origins.get(key), _unknown(key, algorithm, keys)))
            if isinstance(value, bool) and not keys[key].is_flag:
                raise RbiError(_at(origins.get(key), f"{key} is not a switch. {_hint(keys[key])}"))
        run, agent = (_build(settings, values, origins) for settings in classes)
        _require_workable_schedules(agent, keys, values, origins.get(SCHEDULE))
        return cls(algorithm, game, preset, run, agent)

    def values(self) -> dict[str, Any]:
        return {"preset": self.preset} | values_of(self.run) | values_of(self.agent)

    @property
    def seed(self) -> int:
        assert self.run.seed != "random", "a run's seed is picked before it starts"
        return self.run.seed

    def build(self, spaces: Spaces) -> AlgorithmBuilder:
        require_served(self.algorithm, spaces.actions)
        settings = working_copy(self.agent)
        return find_algorithm(self.algorithm).build(settings, spaces, self.run.env.stack)

    def evaluation_game(self) -> tuple[str, EnvSettings]:
        env, evaluation = self.run.env, self.run.eval
        game = find_game(evaluation.env or self.game)
        return game.id, replace(
            env,
            kwargs=evaluation.kwargs if evaluation.env else env.kwargs | evaluation.kwargs,
            max_frames=evaluation.max_frames,
            sticky_actions=env.sticky_actions
            if game.sticky_actions is None
            else game.sticky_actions,
        )


def all_keys(algorithm: str) -> dict[str, Key]:
    run, agent = keys_of(RunSettings), keys_of(find_algorithm(algorithm).settings)
    if clash := agent.keys() & {"preset", *(key.partition(".")[0] for key in run)}:
        raise RbiError(f"{algorithm} has a setting {min(clash)!r}, as every run has. Rename it.")
    return run | agent


def _require_workable_schedules(
    agent: Any, keys: Mapping[str, Key], values: Mapping[str, Any], origin: str | None
) -> None:
    for key, points in agent.schedule.items():
        if key not in (able := [name for name, one in keys.items() if one.can_be_scheduled]):
            problem = f"{key} can't have a schedule. These can: {', '.join(able)}."
            raise RbiError(_at(origin, problem))
        for _, value in points:
            _build(type(agent), {**values, key: value}, {key: origin or f"{SCHEDULE}.{key}"})


def _build(settings: type, values: Mapping[str, Any], origins: Mapping[str, str]) -> Any:
    keys = keys_of(settings)
    try:
        return settings(**nest({key: value for key, value in values.items() if key in keys}))
    except ValidationError as error:
        raise RbiError(_explain(error, keys, values, origins)) from None


def _explain(
    error: ValidationError,
    keys: Mapping[str, Key],
    values: Mapping[str, Any],
    origins: Mapping[str, str],
) -> str:
    """The first thing that is wrong, in the user's terms."""
    places = [(".".join(map(str, one["loc"])), one["msg"]) for one in error.errors()]
    place, message = places[0]
    key = next((key for key in keys if f"{place}.".startswith(f"{key}.")), None)
    if key is None:  # Several settings of one group do not go together.
        section = f"{place}." if place else ""
        given = [origin for key, origin in origins.items() if key.startswith(section)]
        return _at("; ".join(given), f"{message.removeprefix('Value error, ')}.")
    wants = [text for place, text in places if f"{place}.".startswith(f"{key}.")]
    wanted = ", or ".join(dict.fromkeys(text.removeprefix("Input should be ") for text in wants))
    wanted = wanted.removeprefix("Value error, ")
    wanted = f"It should be {wanted}" if message.startswith("Input should be") else wanted
    return _at(origins.get(key), f"{key} can't be {values[key]!r}. {wanted}. {_hint(keys[key])}")


def _unknown(key: str, algorithm: str, keys: Mapping[str, Key]) -> str:
    name = key.rpartition(".")[2]
    related = [other for other in keys if other.endswith(f".{name}") or other == name]
    related = related or [other for other in keys if other.startswith(f"{key}.")]
    offer = f" Did you mean {' or '.join(related)}?" if related else did_you_mean(key, keys)
    return f"{algorithm} has no setting {key!r}.{offer} `rbi config {algorithm} GAME` lists them."


def _hint(key: Key) -> str:
    return f"({key.description.rstrip('.')}.)"


def _at(origin: str | None, message: str) -> str:
    return f"{origin}: {message}" if origin else message
