"""A batched simulator: what rbi has to know of a Gymnasium `VectorEnv` in order to step it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rbi.envs.attributes import set_attribute
from rbi.envs.conversion.steps import unpack_reset
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array

_DECLARE = (
    'Set its metadata["autoreset_mode"] to the gymnasium.vector.AutoresetMode that it follows.'
)


class Simulator:
    """A `VectorEnv`, with its autoreset mode and the ways to seed it and to read its masks.

    Args:
        env: The simulator, with its wrappers.
        remake: Creates it anew with a seed, if that is how it is seeded.
        is_fixed: Whether its number of environments is not for rbi to choose.
    """

    def __init__(
        self, env: VectorEnv, remake: Callable[[int], VectorEnv] | None, is_fixed: bool
    ) -> None:
        self.env, self._remake, self.is_fixed = env, remake, is_fixed
        self.count = int(env.num_envs)
        self._attributes: dict[str, Any] = {}
        inner = env.unwrapped
        self._is_envpool = any(
            base.__module__.startswith("envpool.") for base in type(inner).__mro__
        )
        if self._is_envpool and getattr(inner, "is_async", False):
            raise RbiError("rbi steps all of an EnvPool together. Leave out its batch_size.")
        # SyncVectorEnv writes its mode into metadata that all instances of an environment share.
        declared = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._is_declared = declared is not None
        try:
            self.mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise RbiError(f"The simulator's autoreset mode is {declared!r}. {_DECLARE}") from None

    def notices(self, settings: EnvSettings) -> Iterator[str]:
        """Yield a warning for each thing that can't take effect on this simulator."""
        if settings.max_frames != EnvSettings().max_frames:
            yield "env.max_frames has no effect on a batched simulator. Set its own time limit."
        if self._is_envpool and not self._remake:
            yield (
                "EnvPool is seeded when it is made, so every actor gets the same episodes. Make it "
                "in a function that takes num_envs and seed, or name it as envpool:ID."
            )

    def require_count(self, count: int) -> None:
        """Raise RbiError unless the simulator has the `count` environments of an actor."""
        if count != self.count:
            raise RbiError(
                f"The simulator has {self.count} environments, but actors.num_envs is {count}. "
                "Leave that out, or give its class or function a parameter num_envs for rbi to set."
            )

    def set_attribute(self, name: str, value: Any) -> None:
        """Set an attribute, which keeps its value if the simulator is made anew for a seed."""
        set_attribute(self.env, name, value)
        self._attributes[name] = value

    def reset(self, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        """Reset all environments, and return their observations and their info."""
        if self._remake and seed is not None:
            self.env.close()
            self.env = self._remake(seed)
            for name, value in self._attributes.items():
                set_attribute(self.env, name, value)
        return unpack_reset(self.env.reset(seed=None if self._is_envpool else seed))

    def reset_some(self, where: Array) -> tuple[Any, Mapping[str, Any]]:
        """Reset the environments `where` [E] of a simulator whose autoreset is disabled."""
        return unpack_reset(self.env.reset(options={"reset_mask": where.copy()}))

    def final(self, info: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        """Return the last observations and info of the episodes that a same-step reset replaced."""
        if "final_obs" not in info:
            raise RbiError(
                'The simulator resets in the same step, but its info has no "final_obs", so the '
                f"last observation of an episode is lost. Add that, as Gymnasium does. {_DECLARE}"
            )
        return info["final_obs"], info.get("final_info", {})

    def require_only_reset(self, idle: Array, reward: Array, done: Array) -> None:
        """Raise RbiError if the `idle` [E] environments of a next-step simulator took a step."""
        # A wrapper may shift rewards, so they count only where the mode was assumed.
        if done[idle].any() or (not self._is_declared and reward[idle].any()):
            raise RbiError(
                "The simulator should use the step after an episode's end to reset, but it took a "
                f"real step. {_DECLARE}"
            )

    def require_no_same_step_reset(self, info: Mapping[str, Any]) -> None:
        """Raise RbiError if a simulator in another mode has already replaced an episode."""
        if "final_obs" in info or "final_observation" in info:
            raise RbiError(
                f"The simulator resets in the same step, but does not say so. {_DECLARE}"
            )

    def mask_method(self) -> Callable[[], Any] | None:
        """Return a function that calls `action_masks` for all environments, if they have that."""
        inner = self.env.unwrapped
        if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            if all(inner.call("has_wrapper_attr", "action_masks")):
                return lambda: list(inner.call("action_masks"))
            return None
        env: Any = self.env
        while not hasattr(env, "action_masks") and env is not inner:
            env = env.env
        return getattr(env, "action_masks", None)


class FirstEnv(gymnasium.Env[Any, Any]):
    """The first environment of a simulator, as an ordinary one.

    If the simulator has others, they are stepped too, and their results are dropped.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, env = simulator, simulator.env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.render_mode = env.render_mode
        self.metadata = {k: v for k, v in env.metadata.items() if k != "autoreset_mode"}
        self._masks: Any = None
        if simulator.mask_method():
            self.action_masks = lambda: row(self._masks, 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise RbiError("A batched simulator's environment takes no options. Leave them out.")
        super().reset(seed=seed)
        observation, info = self._simulator.reset(seed)
        self._read_masks(observation, info)
        return row(observation, 0), info_row(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulator, space = self._simulator, self.action_space
        actions = [action, *(self._other_action(i, action) for i in range(1, simulator.count))]
        batch: Any = gymnasium.vector.utils.create_empty_array(space, simulator.count)
        batch = gymnasium.vector.utils.concatenate(space, actions, batch)
        observation, reward, terminated, truncated, info = simulator.env.step(batch)
        done = np.logical_or(terminated, truncated)
        has_reset = done[0] and simulator.mode == AutoresetMode.SAME_STEP
        last, last_info = simulator.final(info) if has_reset else (observation, info)
        result = row(last, 0), float(reward[0]), bool(terminated[0]), bool(truncated[0])
        own_info = info_row(last_info, 0)
        self._read_masks(observation, info)
        if simulator.mode == AutoresetMode.DISABLED and done.any() and not done[0]:
            self._read_masks(*simulator.reset_some(done), where=done)
        return *result, own_info

    def render(self) -> Any:
        frames = self._simulator.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self._simulator.env.close()

    def _read_masks(self, observation: Any, info: Any, where: Array | None = None) -> None:
        """Keep each environment's action mask, or only update those `where` [E]."""
        if isinstance(observation, Mapping) and MASK in observation:
            given = observation[MASK]
        else:
            given = method() if (method := self._simulator.mask_method()) else info.get(MASK)
        if given is not None:
            self._masks = [
                row(given, i) if where is None or where[i] else self._masks[i]
                for i in range(self._simulator.count)
            ]

    def _other_action(self, index: int, action: Any) -> Any:
        """Return an action that one of the other environments allows."""
        space = self.action_space
        if self._masks is None or not isinstance(
            space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete
        ):
            return action
        sizes = np.ravel(space.n if isinstance(space, gymnasium.spaces.Discrete) else space.nvec)
        parts = np.split(np.hstack(list(self._masks[index])), sizes.cumsum()[:-1])
        return space.start + np.reshape([part.argmax() for part in parts], np.shape(space.start))


def row(batch: Any, index: int) -> Any:
    """Return a copy of one environment's value from Gymnasium's batched form."""
    if isinstance(batch, Mapping):
        return {key: row(part, index) for key, part in batch.items() if not _is_flag(key, batch)}
    if isinstance(batch, tuple):
        if batch and isinstance(batch[0], str):  # A batch of Text.
            return batch[index]
        return tuple(row(part, index) for part in batch)
    return copy.deepcopy(batch[index])


def info_row(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return one environment's info. `info["_key"]` [E] says which environments have "key"."""
    own = {}
    for key, value in info.items():
        if _is_flag(key, info) or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(value, Mapping):
            own[key] = info_row(value, index)
        else:
            own[key] = (
                value[index] if isinstance(value, list) or getattr(value, "ndim", 0) > 0 else value
            )
    return own


def _is_flag(key: Any, info: Mapping[str, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in info
