"""The published protocols of Atari benchmarks: their environments, budgets and evaluations."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rbi.envs.games import Game
from rbi.errors import RbiError


class Protocol(NamedTuple):
    """Config values by dotted key. An algorithm takes those whose keys it has."""

    required: Mapping[str, Any]
    """What a score means depends on these, so a run can't change them."""
    defaults: Mapping[str, Any]


_ATARI = {
    "env.frame_skip": 4,
    "env.full_action_space": False,
    "env.fire_reset": False,
    "env.wrappers": [],
    "eval.max_frames": 108_000,
    "eval.env": "",
}
_NO_OPS = {"env.sticky_actions": 0.0, "env.noop_max": 30}
_EVALUATION = {"env.max_frames": 108_000, "eval.episodes": 100, "exploration.eval_epsilon": 0.001}
_LONG = _EVALUATION | {"steps": 50_000_000, "eval.every": 250_000}

PROTOCOLS = {
    "atari100k": Protocol(
        _ATARI | _NO_OPS,
        _EVALUATION | {"steps": 100_000, "eval.every": 100_000, "reward.life_ends_return": True},
    ),
    "machado": Protocol(
        _ATARI | {"env.sticky_actions": 0.25, "env.noop_max": 0, "reward.life_ends_return": False},
        _LONG,
    ),
    "noop": Protocol(_ATARI | _NO_OPS, _LONG),
}


def protocol_values(name: str, game: Game, keys: Collection[str]) -> dict[str, Any]:
    """Return the values that a protocol gives to those of its keys that are among `keys`."""
    if name not in PROTOCOLS:
        return {}
    if not game.is_atari:
        raise RbiError(f"The protocol {name} is for Atari, and {game.name} is not. Leave it out.")
    required, defaults = PROTOCOLS[name]
    return {key: value for key, value in {**defaults, **required}.items() if key in keys}


def require_protocol(name: str, values: Mapping[str, Any]) -> None:
    """Raise RbiError if a config contradicts its protocol."""
    for key, wanted in PROTOCOLS[name].required.items() if name in PROTOCOLS else ():
        if values.get(key, wanted) != wanted:
            raise RbiError(
                f"The protocol {name} needs {key} = {wanted!r}, but this run has "
                f"{values[key]!r}. Leave out the protocol, or what sets that: a setting, or an id "
                "such as ALE/Pong-v5 in place of the game's name."
            )
