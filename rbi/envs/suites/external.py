"""The placeholder for an environment `outside/NAME`, known from thin clients or from logs.

The config describes only its spaces, in `env.kwargs`.
"""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import MASK, OUTSIDE

_FORMS = (
    "Write a space as {shape = [4]}, {low = [-2], high = [2]}, {image = [84, 84, 3]}, "
    "{choices = 2} or {choices = [3, 2]}, or as a table of those."
)
_MAX_ELEMENTS = 2**24


def require_name(game_id: str) -> str:
    """Return an `outside/NAME` id unchanged, or raise an error if the name is not valid."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", game_id.removeprefix(OUTSIDE), re.ASCII):
        raise RbiError(f"{game_id!r} needs up to 64 letters, digits and _ . - after the slash.")
    return game_id


class ExternalEnv(gymnasium.Env[Any, Any]):
    """An environment that has spaces and a sample observation, but can't be stepped."""

    def __init__(self, game_id: str, kwargs: Mapping[str, Any]) -> None:
        given, self._id = dict(kwargs), game_id
        masked = given.pop("masked", False)
        if given.keys() != {"observation", "action"} or not isinstance(masked, bool):
            raise RbiError(
                f"{game_id} needs the spaces env.kwargs.observation and env.kwargs.action, and "
                f"optionally env.kwargs.masked = true, but env.kwargs is {dict(kwargs)}. {_FORMS}"
            )
        self.observation_space = _space("observation", given["observation"])
        self.action_space = _space("action", given["action"])
        choices = ActionCodec(self.action_space, EnvSettings(), masked).spec.choices
        self._info = {MASK: np.ones(choices, bool)} if masked else {}

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), self._info

    def step(self, action: Any) -> Any:
        raise RbiError(
            f"Only thin clients can step {self._id}, which has no simulator here. To run its "
            "agent, use rbi.load_policy. To evaluate it, start a run whose eval.env names an "
            "environment with the same spaces."
        )


def _space(name: str, given: Any) -> spaces.Space[Any]:
    """Build a space from its config value at `env.kwargs.<name>`. A table of tables is a Dict."""
    if isinstance(given, dict) and given and all(isinstance(one, dict) for one in given.values()):
        return spaces.Dict({key: _space(f"{name}.{key}", given[key]) for key in sorted(given)})
    try:
        return _simple_space(given)
    except (TypeError, ValueError) as error:
        raise RbiError(f"env.kwargs.{name} can't be {given!r}: {error}. {_FORMS}") from error


def _simple_space(given: Any) -> spaces.Space[Any]:
    """Build a Discrete, MultiDiscrete or Box space, or raise ValueError with the reason."""
    keys = set(given) if isinstance(given, dict) else set()
    if keys == {"choices"}:
        sizes = _sizes(given["choices"], np.sum)
        is_single = isinstance(given["choices"], int)
        return spaces.Discrete(sizes[0]) if is_single else spaces.MultiDiscrete(list(sizes))
    if keys == {"choices", "start"}:
        if type(given["choices"]) is not int or type(given["start"]) is not int:
            raise ValueError("start goes with one set of choices, and is a whole number")
        return spaces.Discrete(_sizes(given["choices"], np.sum)[0], start=given["start"])
    if keys == {"image"}:
        if len(shape := _sizes(given["image"], np.prod)) not in (2, 3):
            raise ValueError("an image has a height, a width and optionally channels")
        return spaces.Box(0, 255, shape, np.uint8)
    if keys in ({"shape"}, {"low", "high"}, {"shape", "low", "high"}):
        shape = _sizes(given["shape"], np.prod) if "shape" in given else (1,)
        bounds = given.get("low", -np.inf), given.get("high", np.inf), np.zeros(shape)
        low, high, _ = np.broadcast_arrays(*(np.asarray(one, np.float32) for one in bounds))
        if not (low.size and (low < high).all()):
            raise ValueError("low has to lie below high")
        return spaces.Box(low, high)
    raise ValueError("it does not describe a space")


def _sizes(given: Any, total: Any) -> tuple[int, ...]:
    """Check one size or a list of sizes, and return a tuple. `total` is `np.sum` or `np.prod`."""
    sizes = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not sizes or not all(type(size) is int and size > 0 for size in sizes):
        raise ValueError("sizes are whole numbers above 0")
    if total(sizes, dtype=float) > _MAX_ELEMENTS:
        raise ValueError(f"it may hold {_MAX_ELEMENTS:,} numbers at most")
    return sizes
