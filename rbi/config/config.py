"""A run's whole config, and the messages that explain an invalid value."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import ValidationError

from rbi.algorithms.registry import find_algorithm, require_supported
from rbi.aliases import SCHEDULE, current_keys
from rbi.config.keys import Key, keys_of, values_of
from rbi.config.settings import ReplayDataSettings, RunSettings
from rbi.envs.games import find_game
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError, did_you_mean, option
from rbi.interfaces import AlgorithmBuilder, Spaces
from rbi.settings import CURRICULUM, nest

_SHADOWED = {"data", "protocol", "self_play", CURRICULUM}
"""Names that are newer than release 0.3.0, so that a user's setting may have one."""


@dataclass(frozen=True)
class Config:
    """The validated settings of a run. The user sees `run` and `agent` as one set of keys."""

    algorithm: str
    game: str
    """The environment's id."""
    preset: str
    run: RunSettings
    """The settings that every run has."""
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
        """Build a config from values by dotted key, or raise an RbiError that names the fault.

        A missing key gets its class's default, not a preset's. `origins` says where the user wrote
        each key, for messages.
        """
        origins = origins or {}
        values = current_keys(values)
        preset = values.pop("preset")
        keys = all_keys(algorithm)
        for key, value in values.items():
            if key not in keys:
                raise RbiError(
                    _with_origin(origins.get(key), _unknown_key_message(key, algorithm, keys))
                )
            if isinstance(value, bool) and not keys[key].is_flag:
                problem = f"{key} is not a switch. {_hint(keys[key])}"
                raise RbiError(_with_origin(origins.get(key), problem))
        agent = _build(find_algorithm(algorithm).settings, values, origins)
        own = keys_of(type(agent))
        run = _build(RunSettings, {k: v for k, v in values.items() if k not in own}, origins)
        _require_valid_schedules(agent, keys, values, origins.get(SCHEDULE))
        return cls(algorithm, game, preset, run, agent)

    def values(self) -> dict[str, Any]:
        """Return every setting by dotted key, as values that TOML and JSON can hold."""
        values = values_of(self.run) | values_of(self.agent)
        return {"preset": self.preset} | {key: values[key] for key in all_keys(self.algorithm)}

    @property
    def seed(self) -> int:
        assert self.run.seed != "random", "a run's seed is picked before it starts"
        return self.run.seed

    def build(self, spaces: Spaces) -> AlgorithmBuilder:
        """Build the algorithm for an environment with these spaces."""
        require_supported(self.algorithm, spaces.actions)
        algorithm = find_algorithm(self.algorithm).build(self.agent, spaces, self.run.env.stack)
        _require_use_for_data(self.run.data, algorithm, self.algorithm)
        return algorithm

    def has_images(self, spaces: Spaces) -> bool:
        """Return whether the network reads an image, or a board, which it treats as one."""
        return spaces.has_images or bool(self.values().get("network.board"))

    def evaluation_game(self) -> tuple[str, EnvSettings]:
        """Return the id and the settings of the environment that evaluation uses."""
        env, evaluation = self.run.env, self.run.eval
        game = find_game(evaluation.env or self.game)
        return game.id, replace(
            env,
            kwargs=evaluation.kwargs if evaluation.env else env.kwargs | evaluation.kwargs,
            vector=env.vector and not evaluation.env,
            max_frames=evaluation.max_frames,
            sticky_actions=env.sticky_actions
            if game.sticky_actions is None
            else game.sticky_actions,
        )


def all_keys(algorithm: str) -> dict[str, Key]:
    """Return the keys of every run and those of the algorithm, by dotted name."""
    run, agent = keys_of(RunSettings), keys_of(find_algorithm(algorithm).settings)
    shadowed = _SHADOWED & agent.keys()
    run = {name: key for name, key in run.items() if name.partition(".")[0] not in shadowed}
    if clash := agent.keys() & {"preset", *(key.partition(".")[0] for key in run)}:
        raise RbiError(f"{algorithm} has a setting {min(clash)!r}, as every run has. Rename it.")
    return run | agent


def _require_use_for_data(data: ReplayDataSettings, algorithm: AlgorithmBuilder, name: str) -> None:
    """Raise RbiError if any of the `data.*` settings would have no effect on the algorithm."""
    if algorithm.data:
        if data.share:
            raise RbiError(f"{name} has no replay buffer to share. Leave out data.share.")
    elif data.path and not algorithm.replay:
        raise RbiError(
            f"{name} has no replay buffer, and learns from no data set. Leave out "
            f"{option('data')}, or use gail or an off-policy algorithm."
        )
    elif not data.path and (data.share or data.episodes or data.id):
        raise RbiError(
            f"data.share, data.episodes and data.id need data. Give {option('data')}, or leave "
            "them out."
        )


def _require_valid_schedules(
    agent: Any, keys: Mapping[str, Key], values: Mapping[str, Any], origin: str | None
) -> None:
    """Raise RbiError unless each scheduled key can have a schedule, and can take each value."""
    schedulable = [name for name, key in keys.items() if key.can_be_scheduled]
    for key, points in agent.schedule.items():
        if key.startswith(f"{CURRICULUM}."):
            start = values.get(CURRICULUM, {}).get(key.partition(".")[2])
            if points and type(start) not in (int, float):
                problem = f"The schedule of {key} needs a number to start from. Set {key} to one."
                raise RbiError(_with_origin(origin, problem))
            continue
        if key not in schedulable:
            problem = f"{key} can't have a schedule. These can: {', '.join(schedulable)}."
            raise RbiError(_with_origin(origin, problem))
        for _, value in points:
            _build(type(agent), {**values, key: value}, {key: origin or f"{SCHEDULE}.{key}"})


def _build(settings: type, values: Mapping[str, Any], origins: Mapping[str, str]) -> Any:
    """Build a settings class from those of `values` that belong to it."""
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
    """Describe pydantic's first complaint by its config key and where the user wrote that."""
    problems = [(".".join(map(str, one["loc"])), one["msg"]) for one in error.errors()]
    location, message = problems[0]
    key = next((key for key in keys if _is_within(location, key)), None)
    if key is None:  # Several settings of one group contradict each other.
        section = f"{location}." if location else ""
        given = [origin for key, origin in origins.items() if key.startswith(section)]
        return _with_origin("; ".join(given), f"{message.removeprefix('Value error, ')}.")
    # A value of a union type fails once for each alternative.
    alternatives = dict.fromkeys(
        text.removeprefix("Input should be ") for where, text in problems if _is_within(where, key)
    )
    expected = ", or ".join(alternatives).removeprefix("Value error, ")
    if message.startswith("Input should be"):
        expected = f"It should be {expected}"
    return _with_origin(
        origins.get(key), f"{key} can't be {values[key]!r}. {expected}. {_hint(keys[key])}"
    )


def _is_within(location: str, key: str) -> bool:
    return f"{location}.".startswith(f"{key}.")


def _unknown_key_message(key: str, algorithm: str, keys: Mapping[str, Key]) -> str:
    """Say that there is no such key, and suggest the keys that may have been meant."""
    name = key.rpartition(".")[2]
    related = [other for other in keys if other.endswith(f".{name}") or other == name]
    related = related or [other for other in keys if other.startswith(f"{key}.")]
    hint = f" Did you mean {' or '.join(related)}?" if related else did_you_mean(key, keys)
    return f"{algorithm} has no setting {key!r}.{hint} `rbi config {algorithm} GAME` lists them."


def _hint(key: Key) -> str:
    """Return a key's help on one line, in brackets."""
    return f"({' '.join(key.description.split()).rstrip('.')}.)"


def _with_origin(origin: str | None, message: str) -> str:
    return f"{origin}: {message}" if origin else message
