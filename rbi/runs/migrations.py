"""Migrations, which bring the config stored in a run or an export up to the current version.

To change the stored keys, append a function to `_MIGRATIONS`. It gets the values by dotted key as
the version before it had them, and returns them as its own version has them. A new key gets the
value that older runs in effect trained with, which need not be its default. Never edit an older
migration: it describes runs that exist.

Migrations know no algorithm, so that listings and plots can compare old runs with new ones without
importing torch. A migration tells by a key that a config has whether it applies to that config.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from rbi.aliases import current_keys
from rbi.errors import RbiError

Values: TypeAlias = dict[str, Any]


def _add_keys_of_release_0_3(config: Values) -> Values:
    """Version 1: add the keys that were introduced up to release 0.3.0."""
    added_by_existing_key: dict[str, Values] = {
        "steps": {"actors.device": "cpu", "learner.compile": False},
        "discount": {"random_shift": 0, "schedule": {}},
        "optimiser.lr": {
            "optimiser.weight_decay": 0.0,
            "optimiser.rmsprop_decay": 0.95,
            "optimiser.rmsprop_centred": True,
            **{
                f"optimiser.{part}_lr_scale": 1.0 for part in ("encoder", "lstm", "policy", "value")
            },
        },
        "network.hidden": {
            "network.pooling": [],
            "network.grids": [0],
            "network.encoder": "convolutions",
            "network.kwargs": {},
            "network.impala_channels": [16, 32, 32],
        },
        "gae_lambda": {"objective": "clipped", "baseline": True, "whole_episodes": False},
        "rbi.c_min": {
            "rbi.step": "reroute",
            "rbi.delta": 0.25,
            "rbi.epsilon": 0.5,
            "rbi.temperature": 1.0,
        },
        "replay.capacity": {"replay.hindsight": 0.0, "replay.hindsight_steps": 100},
        "target_every": {
            "double": True,
            "dueling": True,
            "average_over": 1,
            "noisy": False,
            "noisy_scale": 0.5,
            "value.kind": "scalar",
            "value.atoms": 51,
            "value.min": -10.0,
            "value.max": 10.0,
            "value.huber": 1.0,
            "replay.max_lag": 1,
            "replay.priority_from": "td_error",
        },
        "exploration.base": {"exploration.longest_repeat": 1, "exploration.lowest": 0.0},
    }
    for existing_key, added in added_by_existing_key.items():
        if existing_key in config:
            config = config | {key: value for key, value in added.items() if key not in config}
    return config


def _rename_keys(config: Values) -> Values:
    """Version 2: rename `actors.players`, `eval.players` and two keys of `exploration`."""
    return current_keys(config)


def _add_lookahead_and_optimiser_keys(config: Values) -> Values:
    """Version 3: add `replay.lookahead`, which `learner.prefetch` implied, and optimiser keys."""
    added: Values = {"optimiser.betas": [0.9, 0.999], "optimiser.kwargs": {}}
    if "replay.capacity" in config:
        added["replay.lookahead"] = 3 if config.get("learner.prefetch", True) else 0
    return added | config


def _add_env_version(config: Values) -> Values:
    """Version 4: add `env.version`, which keeps the way that the run read its spaces."""
    added = {"env.version": 1, "env.grey": False, "env.channels": "auto", "env.vector": False}
    return added | config


def _add_curriculum_and_data(config: Values) -> Values:
    """Version 5: add `curriculum`, `data.*` for a replay buffer, and `network.channel_norm`."""
    added: Values = {"curriculum": {}, "network.channel_norm": False}
    if "data" not in config:  # A user's algorithm may have a setting of that name.
        added |= {"data.path": "", "data.id": "", "data.episodes": 0, "data.share": 0.0}
    return added | config


def _add_protocol(config: Values) -> Values:
    """Version 6: add `protocol`, and `eval.at_start`."""
    return {"protocol": "none", "eval.at_start": True} | config


def _add_neighbouring_steps(config: Values) -> Values:
    """Version 7: add the keys of BCQ, SPIBB and Soft-SPIBB, and `offline`'s TD targets and CQL."""
    added: Values = {}
    if "rbi.c_min" in config:
        added |= {"rbi.threshold": 0.3, "rbi.least_count": 10.0, "rbi.budget": 0.1}
    if "rbi.c_min" in config and "data.validation" in config:
        added |= {"q_target": "return", "target_policy": "beta", "target_rate": 0.01}
        added |= {"cql_weight": 0.0, "count_bits": 0}
    return added | config


def _add_self_play(config: Values) -> Values:
    """Version 8: add the keys for games of several agents."""
    added: Values = {"eval.opponent": "auto", "eval.random_moves": 0}
    if "self_play" not in config:  # A user's algorithm may have a setting of that name.
        added |= {"self_play.enabled": False, "self_play.newest": 0.5}
        added |= {"self_play.pool": 20, "self_play.swap_every": 2000}
    return added | config


def _add_value_scale(config: Values) -> Values:
    """Version 9: add `value.scale`."""
    return {"value.scale": "none"} | config if "value.atoms" in config else config


def _add_reanalyse(config: Values) -> Values:
    """Version 10: add `rbi.reanalyse`."""
    return {"rbi.reanalyse": 0.0} | config if "rbi.policy_weighting" in config else config


def _add_trace_decay(config: Values) -> Values:
    """Version 11: add `sequence.trace_decay`."""
    return {"sequence.trace_decay": 0.0} | config if "sequence.length" in config else config


def _add_frames_on_gpu(config: Values) -> Values:
    """Version 12: add `learner.frames_on_gpu`. It changes no result, so older runs get it too."""
    return {"learner.frames_on_gpu": True} | config


def _add_board(config: Values) -> Values:
    """Version 13: add `network.board` and `self_play.opening_moves`."""
    added: Values = {"network.board": []} if "network.hidden" in config else {}
    added |= {"self_play.opening_moves": 0} if "self_play.enabled" in config else {}
    return added | config


_MIGRATIONS: list[Callable[[Values], Values]] = [
    _add_keys_of_release_0_3,
    _rename_keys,
    _add_lookahead_and_optimiser_keys,
    _add_env_version,
    _add_curriculum_and_data,
    _add_protocol,
    _add_neighbouring_steps,
    _add_self_play,
    _add_value_scale,
    _add_reanalyse,
    _add_trace_decay,
    _add_frames_on_gpu,
    _add_board,
]

CONFIG_VERSION = len(_MIGRATIONS)
"""The version of the configs that are stored now."""


def migrated_config(stored: Mapping[str, Any], source: Path) -> Values:
    """Return the config of a stored launch or export, brought up to `CONFIG_VERSION`.

    `stored` has the fields "config" and "config_version". Releases up to 0.3.0 stored no version,
    which counts as 0.
    """
    config, version = dict(stored["config"]), stored.get("config_version", 0)
    if version > CONFIG_VERSION:
        raise RbiError(
            f"{source} has config version {version}, and this rbi reads up to "
            f"{CONFIG_VERSION}. Upgrade rbi."
        )
    for migration in _MIGRATIONS[version:]:
        config = migration(config)
    return config
