"""Finding and checking an environment's action mask."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from rbi.errors import RbiError
from rbi.interfaces import MASK, ActionSpec, Array

MaskReader: TypeAlias = Callable[[gymnasium.Env[Any, Any], Any, Mapping[str, Any]], Any]
"""Returns the action mask, given the environment, its observation and its `info`."""


def find_mask(env: gymnasium.Env[Any, Any]) -> MaskReader | None:
    """Return a function that reads the environment's action mask, or None if it has none.

    The mask is looked for in a Dict observation, then in a method `action_masks` (as in
    sb3-contrib), then in `info`.
    """
    if not isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete):
        return None
    if isinstance(env.observation_space, spaces.Dict) and MASK in env.observation_space.spaces:
        return lambda _, observation, __: observation[MASK]
    if env.has_wrapper_attr("action_masks"):
        return lambda env, _, __: env.get_wrapper_attr("action_masks")()
    if MASK in env.reset(seed=0)[1]:
        return lambda _, __, info: info.get(MASK)
    return None


def checked_mask(given: Any, actions: ActionSpec, terminated: bool) -> Array:
    """Check an environment's mask, and return it as booleans [A], true for allowed actions.

    No action follows a terminal state, so there the mask is ignored and all are allowed.
    """
    if terminated:
        return np.ones(actions.size, bool)
    flat = [np.ravel(part) for part in given] if isinstance(given, tuple) else [np.ravel(given)]
    mask = np.concatenate(flat).astype(bool)
    if given is None or len(mask) != actions.size:
        raise RbiError(
            f"The environment's action mask is {given!r}. Give one of {actions.size} entries with "
            "every observation, or set env.action_mask = false."
        )
    if not all(part.any() for part in np.split(mask, np.cumsum(actions.parts[:-1], dtype=int))):
        raise RbiError(
            "The environment's action mask allows no action, but its episode has not terminated. "
            "Allow one, or end the episode."
        )
    return mask
