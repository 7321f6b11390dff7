"""Finding and checking an environment's action mask."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from rbi.envs.conversion.actions import ActionCodec, named_leaves
from rbi.envs.conversion.steps import unpack_reset
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array

MaskReader: TypeAlias = Callable[[gymnasium.Env[Any, Any], Any, Mapping[str, Any]], Any]
"""Returns the action mask, given the environment, its observation and its `info`."""


def find_mask(env: gymnasium.Env[Any, Any]) -> MaskReader | None:
    """Return a function that reads the environment's action mask, or None if it has none.

    The mask is looked for in a Dict observation, then in a method `action_masks` (as in
    sb3-contrib), then in `info`.
    """
    if all(_is_continuous(part) for _, part, _ in named_leaves(env.action_space, None, "action")):
        return None
    if isinstance(env.observation_space, spaces.Dict) and MASK in env.observation_space.spaces:
        return lambda _, observation, __: observation[MASK]
    if env.has_wrapper_attr("action_masks"):
        return lambda env, _, __: env.get_wrapper_attr("action_masks")()
    if MASK in unpack_reset(env.reset(seed=0))[1]:
        return lambda _, __, info: info.get(MASK)
    return None


def checked_mask(given: Any, actions: ActionCodec, terminated: bool) -> Array:
    """Check an environment's mask, and return it as booleans [A], true for allowed choices.

    No action follows a terminal state, so there the mask is ignored and all are allowed.
    """
    spec = actions.spec
    if terminated:
        return np.ones(spec.choices, bool)
    mask = _flat(given, actions.space)
    if given is None or len(mask) != spec.choices or mask.dtype.kind not in "biuf":
        raise RbiError(
            f"The environment's action mask is {given!r}. Give one of {spec.choices} entries with "
            "every observation, or set env.action_mask = false."
        )
    mask = mask.astype(bool)
    if not np.logical_or.reduceat(mask, np.cumsum([0, *spec.parts[:-1]])).all():
        raise RbiError(
            "The environment's action mask allows no action, but its episode has not terminated. "
            "Allow one, or end the episode."
        )
    return mask


def checked_masks(given: Any, actions: ActionCodec, ignored: Array) -> Array:
    """Check a simulator's E masks, and return booleans [E, A], all true where `ignored` [E]."""
    spec = actions.spec
    shape = (len(ignored), spec.choices)
    if isinstance(given, np.ndarray) and given.shape == shape and given.dtype.kind in "biuf":
        masks = given.astype(bool) | ignored[:, None]
        if np.logical_or.reduceat(masks, np.cumsum([0, *spec.parts[:-1]]), axis=1).all():
            return masks
    if given is None:
        given = [None] * len(ignored)
    if not hasattr(given, "__len__") or len(given) != len(ignored):
        raise RbiError(
            f"The simulator's action masks are {given!r:.200}. Give one for each of its "
            f"{len(ignored)} environments, or set env.action_mask = false."
        )
    pairs = zip(given, ignored, strict=True)
    return np.array([checked_mask(mask, actions, is_ignored) for mask, is_ignored in pairs])


def _flat(given: Any, space: spaces.Space[Any] | None) -> Array:
    """Flatten a mask, which may be nested as Gymnasium's `space.sample` takes it."""
    if isinstance(given, list) and given and not np.isscalar(given[0]):
        given = tuple(given)
    if isinstance(space, spaces.Tuple | spaces.Dict) and isinstance(given, tuple | Mapping):
        leaves = named_leaves(space, given, "action mask")
        parts = [_flat(mask, part) for _, part, mask in leaves if not _is_continuous(part)]
        return np.concatenate(parts)
    if isinstance(given, tuple) and given:
        return np.concatenate([_flat(part, None) for part in given])
    return np.ravel(given)


def _is_continuous(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f"
