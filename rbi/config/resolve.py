"""A preset or a stored config, and the user's overrides, resolved into one config."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from rbi.algorithms.registry import MINATAR, find_algorithm
from rbi.aliases import SCHEDULE, current_key, current_keys
from rbi.config.config import Config, all_keys
from rbi.config.env_defaults import (
    frame_defaults,
    multi_agent_values,
    reads_board_as_image,
    small_image_values,
    warn_of_untuned_self_play,
    warn_of_unused,
    without_later_keys,
)
from rbi.config.keys import split_open_table
from rbi.config.overrides import Override, last_value
from rbi.config.protocols import protocol_values, require_protocol
from rbi.envs.games import Game, make_envs
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.errors import RbiError, did_you_mean
from rbi.imports import absolute_reference
from rbi.settings import flatten, switch_of

_log = logging.getLogger(__name__)
_AFTER_CONVOLUTIONS = ("network.pooling", "network.grids")
"""A preset's values for these suit its own convolutions, so are dropped if those are replaced."""
_BOARD_AS_VECTOR = Override("env.channels", "none", "The default for a board")
"""In self-play, a uint8 board is a vector like any other, so that it gets the same values."""


def new_config(
    algorithm: str, game: Game, default_preset: str, overrides: Sequence[Override]
) -> Config:
    """Return the config of a new run: a preset's values, with the overrides applied in order."""
    algorithm = absolute_reference(algorithm)
    presets = find_algorithm(algorithm).presets
    name = last_value(overrides, "preset", default_preset)
    if not isinstance(name, str) or name not in presets:
        raise RbiError(
            f"{algorithm} has no preset {name!r}.{did_you_mean(str(name), presets)} "
            f"Its presets are {', '.join(presets)}."
        )
    env_defaults = frame_defaults(game, overrides)
    # The user's arguments and wrappers may change the observations, and with them the preset.
    bare = Config.from_values(algorithm, game.id, {"preset": name, **env_defaults})
    early = [one for one in overrides if one.key.startswith("env.") or one.key == "protocol"]
    bare_run = overridden(bare, early).run
    env, spaces, multi_agent, is_board = bare_run.env, None, {}, False
    if not game.is_atari:
        with closing(make_envs(game.id, 1, env)) as envs:
            spaces = envs.spaces
            if envs.simulator and envs.simulator.is_fixed:
                env_defaults["actors.num_envs"] = envs.simulator.count
            if isinstance(envs, OneAgentEnvs):
                multi_agent = multi_agent_values(presets[name], envs.games, overrides)
                is_board = reads_board_as_image(envs.games)
    preset, has_own_encoder = presets[name], any(map(_replaces_convolutions, overrides))
    is_self_play = multi_agent.get("self_play.enabled", False)
    wants_image = has_own_encoder or env.version == 1 or last_value(overrides, "env.channels", None)
    if is_self_play and is_board and not wants_image:
        return new_config(algorithm, game, default_preset, [_BOARD_AS_VECTOR, *overrides])
    has_images = spaces is None or spaces.has_images
    if is_self_play and not has_images:
        warn_of_untuned_self_play(presets, name)
    protocol = protocol_values(bare_run.protocol, game, all_keys(algorithm))
    values = preset.values(game.id, has_images)
    if game.is_minatar:
        values = _without_pooling(values) | MINATAR | dict(preset.grids)
    elif spaces and not has_own_encoder:
        values |= small_image_values(preset, game, env, spaces)
    values |= preset.atari100k if bare_run.protocol == "atari100k" else {}
    values |= preset.with_data if last_value(overrides, "data.path", "") else {}
    values = without_later_keys(_without_pooling(values) if has_own_encoder else values, env)
    values |= {"preset": name, **multi_agent, **protocol, **env_defaults}
    defaults = Config.from_values(algorithm, game.id, values)
    config = overridden(defaults, overrides)
    require_protocol(config.run.protocol, config.values())
    warn_of_unused(game, has_images, defaults.values(), config.values())
    _warn_of_switched_off(defaults.values(), config.values())
    return config


def _without_pooling(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in _AFTER_CONVOLUTIONS}


def _warn_of_switched_off(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """Warn of each value that differs between two configs, but that another one switches off."""
    if after.get("value.kind") == "categorical" and after["value.scale"] != before["value.scale"]:
        _log.warning("value.scale has no effect on a categorical Q. Set value.min and value.max.")
    if after.get("q_target") == "return" and after["target_rate"] != before["target_rate"]:
        _log.warning('target_rate has no effect without q_target = "td".')
    has_transitions = after.get("sequence.length") == 1 and after["replay.draw"] != "fresh"
    if has_transitions and after["sequence.trace_decay"] != before["sequence.trace_decay"]:
        _log.warning("sequence.trace_decay has no effect on single steps. Raise sequence.length.")
    for key, value in after.items():
        switch = switch_of(key)
        if after.get(switch) is False and key != switch and value != before[key]:
            _log.warning("%s has no effect without %s = true.", key, switch)


def _replaces_convolutions(override: Override) -> bool:
    key, value, *_ = override
    return key == "network.convolutions" or (key == "network.encoder" and value != "convolutions")


def resumed_config(
    before: Config, overrides: Sequence[Override]
) -> tuple[Config, dict[str, tuple[Any, Any]]]:
    """Return the config to resume with, and the old and new value of each key that changes.

    Raises RbiError if a key changes that the stored weights or experience depend on.
    """
    overrides = [one for one in overrides if (one.key, one.value) != ("seed", "random")]
    after = overridden(before, overrides)
    old, keys = before.values(), all_keys(before.algorithm)
    changes = {key: (old[key], new) for key, new in after.values().items() if new != old[key]}
    for key, (was, wanted) in changes.items():
        if key == "preset" or keys[key].fixed:
            raise RbiError(
                f"{key} can't change from {was!r} to {wanted!r} on a resume: what the run has "
                "stored depends on it. Leave it as it was, or start a new experiment."
            )
    require_protocol(after.run.protocol, after.values())
    _warn_of_switched_off(old, after.values())
    return after, changes


def overridden(base: Config, overrides: Sequence[Override]) -> Config:
    """Return `base` with the overrides applied in order, and validated."""
    values, origins = base.values(), {}
    for key, value, origin, optional in overrides:
        key = current_key(key)
        if optional and key not in values:
            _log.warning("%s has no effect on %s.", origin, base.algorithm)
        elif (place := split_open_table(key)) and isinstance(values.get(place[0]), dict):
            values[place[0]] = values[place[0]] | {place[1]: value}
            origins[place[0]] = origin
        elif key == SCHEDULE and isinstance(value, dict):
            # If the earlier schedules were removed, the preset's would return when this config is
            # read back from a file.
            emptied = dict.fromkeys(values[key], ())
            values[key], origins[key] = emptied | current_keys(dict(flatten(value))), origin
        else:
            origins[key] = origin
            values[key] = value(values) if callable(value) else value
    return Config.from_values(base.algorithm, base.game, values, origins)
