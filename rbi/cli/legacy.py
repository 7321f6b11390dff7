"""Translate the flags of eladsar/rbi into commands and config keys. No other module sees them."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rbi.config.overrides import Override, parse_assignment
from rbi.errors import RbiError

_KEY_OF_FLAG = {
    "n-tot": "updates",
    "checkpoint-interval": "checkpoint.updates",
    "update-target-interval": "target_every",
    "random-initialization": "exploration.random_updates",
    "update-memory-interval": "learner.publish_every",
    "load-memory-interval": "actors.reload_every",
    "batch": "batch",
    "n-steps": "n_step",
    "discount": "discount",
    "clip": "reward.clip",
    "replay-memory-size": "replay.capacity",
    "priority-alpha": "replay.priority_exponent",
    "priority-beta": "replay.weight_exponent",
    "priority-eta": "sequence.priority_mix",
    "epsilon-a": "replay.priority_floor",
    "cmin": "rbi.c_min",
    "cmax": "rbi.c_max",
    "delta": "rbi.delta",
    "epsilon": "rbi.beta_floor",
    "ppo-eps": "clip_range",
    "seq-length": "sequence.length",
    "burn-in": "sequence.burn_in",
    "seq-overlap": "sequence.overlap",
    "hidden-features": "network.head_hidden",
    "hidden-features-rnn": "network.lstm",
    "skip": "env.frame_skip",
    "history-length": "env.stack",
    "height": "env.height",
    "width": "env.width",
    "max-frame": "env.max_frames",
    "termination-reward": "reward.at_end",
    "friction-reward": "reward.per_step",
    "play-episodes-interval": "eval.episodes",
    "cuda-default": "learner.device",
}
_SWITCHES = {  # The key, and its value when the flag is given without `no-`.
    "infinite-horizon": ("reward.life_ends_return", False),
    "reward-shape": ("reward.log_shape", True),
    "tensorboard": ("log.tensorboard", True),
    "log-scores": ("log.numpy", True),
}
_WITHOUT_EFFECT = ("cpu-workers", "player-replay-size", "replay-updates-interval", "no-dropout")
_ROLES = ("learn", "multiplay", "evaluate", "play", "postprocess", "clean")
"""The flags that choose what eladsar/rbi's main.py does. Each becomes a command."""
_LOADS = ("load-last-model", "load-best-model")
_NAMES = ("algorithm", "identifier", "game")
_WITHOUT_VALUE = {*_ROLES, *_LOADS, "no-dropout", *_SWITCHES, *(f"no-{name}" for name in _SWITCHES)}
_COMMANDS = ("train", "resume", "learner", "actors", "config", "offline")

_log = logging.getLogger(__name__)


def translate(arguments: list[str]) -> tuple[list[str], list[Override]]:
    """Return the arguments without the old flags, and the overrides that those stand for."""
    has_role = any(f"--{role}" in arguments for role in _ROLES) and arguments[0].startswith("--")
    if not has_role and not (arguments and arguments[0] in _COMMANDS):
        return arguments, []
    known = {*_KEY_OF_FLAG, *_WITHOUT_VALUE, *_WITHOUT_EFFECT, "wait"}
    if has_role:
        known |= {*_NAMES, "resume"}
    else:
        known -= {*_ROLES, "load-last-model"}
    flags, rest = _split_flags(arguments, known)
    if unused := [f"--{name}" for name in _WITHOUT_EFFECT if name in flags]:
        _log.warning("These flags have no effect here: %s.", ", ".join(unused))
    if "wait" in flags:
        time.sleep(_seconds(flags["wait"]))
    if has_role:
        rest = _command(flags, rest)
    if "load-best-model" in flags and rest[0] in ("learner", "resume", "eval"):
        rest.append("--checkpoint=best" if rest[0] == "eval" else "--from-best")
    if rest[0] in ("learner", "actors"):  # An experiment of -1 would be read as a flag.
        rest[1:5] = ["last" if argument == "-1" else argument for argument in rest[1:5]]
    return rest, [override for name in flags for override in _overrides(name, flags[name])]


def _split_flags(arguments: list[str], known: set[str]) -> tuple[dict[str, str], list[str]]:
    """Return the `known` flags with their values, and the remaining arguments."""
    flags, rest, remaining = {}, [], iter(arguments)
    for argument in remaining:
        name, equals, value = argument.removeprefix("--").partition("=")
        if not argument.startswith("--") or name not in known:
            rest.append(argument)
        elif name in _WITHOUT_VALUE and equals:
            raise RbiError(f"--{name} takes no value. Leave out ={value}.")
        elif name in _WITHOUT_VALUE or equals or (value := next(remaining, "")):
            flags[name] = value
        else:
            raise RbiError(f"--{name} needs a value.")
    return flags, rest


def _command(flags: Mapping[str, str], rest: list[str]) -> list[str]:
    """Return the command line that a role flag, such as --learn, stands for."""
    role, *other_roles = (role for role in _ROLES if role in flags)
    if other_roles:
        raise RbiError(f"--{role} and --{other_roles[0]} are two roles. Give one.")
    if role == "clean":
        return ["clean", *_split_flags(rest, {"base-dir", "n-actors", "n-envs", "n-players"})[1]]
    if missing := [f"--{name}" for name in _NAMES if name not in flags]:
        raise RbiError(f"--{role} needs to know which run. Add {' and '.join(missing)}.")
    algorithm, identifier, game = (flags[name] for name in _NAMES)
    names, experiment = [algorithm, identifier, game], flags.get("resume", "last")
    if role == "learn":
        resumes = any(name in flags for name in _LOADS)
        return ["learner", *names, experiment if resumes else "new", *rest]
    if role in ("multiplay", "evaluate"):
        actors, evaluators = ("1", "0") if role == "multiplay" else ("0", "1")
        counts = ["--n-actors", actors, "--n-evaluators", evaluators]
        return ["actors", *names, experiment, *rest, *counts]
    from rbi.runtime.launch.run_selector import RunSelector  # Slow to import.

    found, rest = _split_flags(rest, {"base-dir", "n-actors", "n-players", "actor-index"})
    base_dir = Path(found["base-dir"]) if "base-dir" in found else None
    run = RunSelector(algorithm, identifier, game, experiment, base_dir).find_existing()
    if run is None:
        raise RbiError(f"--{role} needs an existing experiment. Give --resume a number, or -1.")
    return ["eval" if role == "play" else role, str(run.path), *rest]


def _overrides(name: str, text: str) -> list[Override]:
    """Return the overrides that the flag `--name text` stands for."""
    values: dict[str, Any] = {}
    if name.removeprefix("no-") in _SWITCHES:
        key, given = _SWITCHES[name.removeprefix("no-")]
        values[key] = given != name.startswith("no-")
    elif name in _KEY_OF_FLAG:
        value = values[_KEY_OF_FLAG[name]] = parse_assignment(f"{name}={text}").value
        if name == "n-tot":
            values["steps"] = 10**15
        elif name == "cuda-default":
            values["learner.device"] = f"cuda:{text}"
        elif name == "hidden-features":
            values = _last_layer_width(value)
    origin = f"--{name} {text}".strip()
    return [Override(key, value, origin, optional=True) for key, value in values.items()]


def _last_layer_width(width: int) -> dict[str, Callable[[Mapping[str, Any]], list[int]]]:
    """Return overrides that set the width of the last hidden layer.

    That layer belongs to the heads, or to the torso if the heads have no hidden layer.
    """

    def heads(values: Mapping[str, Any]) -> list[int]:
        return [width] * len(values["network.head_hidden"])

    def torso(values: Mapping[str, Any]) -> list[int]:
        return (
            values["network.hidden"] if heads(values) else [*values["network.hidden"][:-1], width]
        )

    return {"network.head_hidden": heads, "network.hidden": torso}


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise RbiError(f"--wait takes a number of seconds, not {text!r}.")
    return float(text)
