"""A game that runs outside rbi, and of which the config gives only the spaces."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rbi.errors import RbiError
from rbi.interfaces import MASK, OUTSIDE

_FORMS = (
    "Write a space as {shape = [4]}, {low = [-2], high = [2]}, {image = [84, 84, 3]}, "
    "{choices = 2} or {choices = [3, 2]}, and an observation maybe as a table of those."
)
_MOST_NUMBERS = 2**24


def require_name(game_id: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", game_id.removeprefix(OUTSIDE), re.ASCII):
        raise RbiError(f"{game_id!r} needs up to 64 letters, digits and _ . - after the slash.")
    return game_id


class Outside(gymnasium.Env[Any, Any]):
    """It shows an example of an observation, and can't be stepped."""

    def __init__(self, game_id: str, kwargs: Mapping[str, Any]) -> None:
        given, self._id = dict(kwargs), game_id
        masked = given.pop("masked", False)
        if given.keys() != {"observation", "action"} or not isinstance(masked, bool):
            raise RbiError(
                f"{game_id} needs the spaces env.kwargs.observation and env.kwargs.action, and "
                f"maybe env.kwargs.masked = true, but env.kwargs is {dict(kwargs)}. {_FORMS}"
            )
        self.observation_space = _space("observation", given["observation"])
        self.action_space = _space("action", given["action"])
        self._info = {MASK: np.ones(spaces.flatdim(self.action_space), bool)} if masked else {}

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), self._info

    def step(self, action: Any) -> Any:
        raise RbiError(
            f"Only thin clients can play {self._id}. To run its agent, use rbi.load_policy. To "
            "evaluate it, start a run whose eval.env names a game with the same spaces."
        )


def _space(name: str, given: Any) -> spaces.Space[Any]:
    if isinstance(given, dict) and given and all(isinstance(one, dict) for one in given.values()):
        return spaces.Dict({key: _space(f"{name}.{key}", given[key]) for key in sorted(given)})
    try:
        return _simple_space(given)
    except (TypeError, ValueError) as error:
        raise RbiError(f"env.kwargs.{name} can't be {given!r}: {error}. {_FORMS}") from error


def _simple_space(given: Any) -> spaces.Space[Any]:
    keys = set(given) if isinstance(given, dict) else set()
    if keys == {"choices"}:
        sizes = _sizes(given["choices"], np.sum)
        is_one = isinstance(given["choices"], int)
        return spaces.Discrete(sizes[0]) if is_one else spaces.MultiDiscrete(list(sizes))
    if keys == {"image"}:
        if len(shape := _sizes(given["image"], np.prod)) not in (2, 3):
            raise ValueError("an image has a height, a width and maybe channels")
        return spaces.Box(0, 255, shape, np.uint8)
    if keys in ({"shape"}, {"low", "high"}, {"shape", "low", "high"}):
        shape = _sizes(given["shape"], np.prod) if "shape" in given else (1,)
        bounds = given.get("low", -np.inf), given.get("high", np.inf), np.zeros(shape)
        low, high, _ = np.broadcast_arrays(*(np.asarray(one, np.float32) for one in bounds))
        if not (low.size and (low < high).all()):
            raise ValueError("low has to lie below high")
        return spaces.Box(low, high)
    raise ValueError("that is no space")


def _sizes(given: Any, total: Any) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not sizes or not all(type(size) is int and size > 0 for size in sizes):
        raise ValueError("sizes are whole numbers above 0")
    if total(sizes, dtype=float) > _MOST_NUMBERS:
        raise ValueError(f"it may hold {_MOST_NUMBERS:,} numbers at most")
    return sizes
