"""The config values that follow from the environment, and the settings that can't apply to it."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rbi.algorithms.common.spec import Preset
from rbi.config.overrides import Override, last_value
from rbi.envs.games import Game, make_envs
from rbi.envs.multi_agent.batch import MultiAgentEnvs
from rbi.envs.multi_agent.one_agent import has_opposite_rewards
from rbi.envs.settings import EnvSettings
from rbi.interfaces import OUTSIDE, Spaces

_ATARI = {"env.frame_skip": 4, "env.height": 84, "env.width": 84}
_BY_ID: dict[str, dict[str, Any]] = {"CarRacing-v*": _ATARI | {"env.grey": True}}
_ATARI_ONLY = ("sticky_actions", "noop_max", "fire_reset", "full_action_space")
_IMAGES_ONLY = ("height", "width", "grey")
_FRAMES = ("frame_skip", "max_frames")
_LATER_KEYS = ("value.scale", "rbi.reanalyse", "sequence.trace_decay")
"""Keys that rbi 0.3 lacked, and that the presets of its algorithms now set."""

_SMALL_SIDE = 36
"""The presets' convolutions need images of at least this height and width."""
_GRID_SIDES = range(5, 17)
"""The heights and widths that a preset's convolutions for small images are meant for."""
_LARGEST_SYMBOL = 31
"""A small image whose first observation has no higher value holds symbols, and not light."""
_SMALL_IMAGES: dict[str, Any] = {
    "env.stack": 1,
    "random_shift": 0,
    "network.pooling": [],
    "network.grids": [0],
    "network.hidden": [128],
    "network.head_hidden": [],
    "network.normalise": "never",
    "network.pixel_gain": 1.0,
    "learner.precision": "float32",
    "learner.threads": 1,
}
_SELF_PLAY: dict[str, Any] = {
    "self_play.enabled": True,
    "steps": 4_000_000,
    "eval.every": 50_000,
    "eval.episodes": 100,
}
_log = logging.getLogger(__name__)


def frame_defaults(game: Game, overrides: Sequence[Override]) -> dict[str, Any]:
    """Return the `env.*` values that this game has unless the user says otherwise."""
    given = {one.key: one.value for one in overrides}
    # A config that rbi 0.3 printed has all of Atari's keys whatever its game, and no version.
    has_all_keys = all(f"env.{key}" in given for key in (*_ATARI_ONLY, *_FRAMES, "height", "width"))
    if given.get("env.version", 1 if has_all_keys else 2) == 1:
        values = _ATARI | {"env.version": 1}
    elif game.is_atari:
        values = _ATARI | {"env.grey": True}
    else:
        values = next((one for ids, one in _BY_ID.items() if fnmatchcase(game.id, ids)), {})
    sticky = {} if game.sticky_actions is None else {"env.sticky_actions": game.sticky_actions}
    return values | sticky


def without_later_keys(preset: Mapping[str, Any], settings: EnvSettings) -> dict[str, Any]:
    """Return a preset's values, less those that would change what a config of rbi 0.3 means."""
    later = _LATER_KEYS if settings.version == 1 else ()
    return {key: value for key, value in preset.items() if key not in later}


def multi_agent_values(
    preset: Preset, games: MultiAgentEnvs, overrides: Sequence[Override]
) -> dict[str, Any]:
    """Return the values for self-play, or else those for several agents that all learn.

    Self-play is used if the user asks for it, or if the rewards are opposite.
    """
    is_on = last_value(overrides, "self_play.enabled", None)
    is_on = has_opposite_rewards(games) if is_on is None else is_on
    if games.spaces.has_images:
        return _SELF_PLAY if is_on else {}
    if not is_on:
        return dict(preset.cooperative) if len(games.agents) > 1 else {}
    # A user's encoder gets the same input whichever algorithm it is used with.
    has_own_encoder = ":" in str(last_value(overrides, "network.encoder", ""))
    board = [] if has_own_encoder or not preset.boards else _board_shape(games)
    if not last_value(overrides, "network.board", board):
        return _SELF_PLAY | dict(preset.self_play)
    return _SELF_PLAY | {**preset.self_play, **preset.boards, "network.board": board}


def reads_board_as_image(games: MultiAgentEnvs) -> bool:
    """Return whether there are images, and all are small uint8 arrays of 0 and 1."""
    images = [leaf.space for leaf in games.observation_codec.leaves if leaf.image]
    return bool(images) and all(
        one.dtype == np.uint8 and _is_binary(one) and max(one.shape) < _SMALL_SIDE for one in images
    )


def _board_shape(games: MultiAgentEnvs) -> list[int]:
    """Return the [H, W, C] of a part of the observation that is planes of 0 and 1, or else []."""
    for leaf, *others in games.observation_codec.parts.values():
        space = leaf.space
        is_planes = not others and isinstance(space, Box) and len(space.shape) == 3
        if is_planes and _is_binary(space) and all(side in _GRID_SIDES for side in space.shape[:2]):
            return list(space.shape)
    return []


def _is_binary(space: Box) -> bool:
    return bool((space.low == 0).all() and (space.high == 1).all())


def small_image_values(
    preset: Preset, game: Game, settings: EnvSettings, spaces: Spaces
) -> dict[str, Any]:
    """Return the values for images that are too small for a preset's encoder, if there are any."""
    images = {name: spec for name, spec in spaces.observations.items() if spec.is_image}
    side = min((min(spec.shape[:2]) for spec in images.values()), default=_SMALL_SIDE)
    if side >= _SMALL_SIDE or settings.version == 1:
        return {}
    if side > 16:
        layers = [[16, 4, 2], [32, 3, 2]]
    else:
        layers = [[16, 2, 1], [32, 2, 1]] if side > 2 else [[16, 1, 1]]
    with closing(make_envs(game.id, 1, settings)) as envs:
        first = envs.reset(np.zeros(1, np.int32))
    is_symbolic = 0 < max(first[name].max() for name in images) <= _LARGEST_SYMBOL
    scale = {"network.pixel_gain": 64.0} if is_symbolic else {}
    network, own = _SMALL_IMAGES | {"network.convolutions": layers} | scale, dict(preset.grids)
    keeps_network = "network.convolutions" in own and side not in _GRID_SIDES
    return own | network if keeps_network else network | own


def warn_of_untuned_self_play(presets: Mapping[str, Preset], name: str) -> None:
    """Warn if the preset `name` has no values for self-play, though another one has."""
    tuned = [other for other, preset in presets.items() if preset.self_play]
    if tuned and name not in tuned:
        _log.warning(
            "The preset %s has no values for self-play, so the agent may play weakly. "
            "The preset %s has them: pass --preset %s.",
            *(name, tuned[0], tuned[0]),
        )


def warn_of_unused(
    game: Game, has_images: bool, before: Mapping[str, Any], after: Mapping[str, Any]
) -> None:
    """Warn of each `env.*` value that differs between two configs, but that can't take effect."""
    reasons: dict[str, str] = {}
    if game.is_atari:
        reasons |= dict.fromkeys(("grey", "channels"), "Atari's frames are always greyscale")
    else:
        reasons |= dict.fromkeys(_ATARI_ONLY, "it is for Atari games")
        if game.is_minatar:
            del reasons["full_action_space"]
        if not has_images:
            reasons |= dict.fromkeys(_IMAGES_ONLY, "the observations hold no image")
        if game.id.startswith(OUTSIDE):
            reasons |= dict.fromkeys(_FRAMES, "thin clients step their environments themselves")
        if after["env.version"] == 1:
            keys = (*_FRAMES, *_IMAGES_ONLY, "channels")
            reasons |= dict.fromkeys(keys, "with env.version = 1, it is for Atari games")
    for name, reason in reasons.items():
        if before[f"env.{name}"] != after[f"env.{name}"]:
            _log.warning("env.%s has no effect on %s: %s.", name, game.name, reason)
