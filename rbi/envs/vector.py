"""The vectorised interface for a batched simulator, in each of Gymnasium's autoreset modes.

next-step   The step after an episode's end only resets. It is reported as `TimeStep.idle`.
same-step   The simulator has reset already, and gives the last observation in its info.
disabled    rbi resets the environments that have ended, with a `reset_mask`.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from rbi.envs.base import TimeStep
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask, checked_masks
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.conversion.steps import checked_flags, checked_rewards, unpack_step
from rbi.envs.gym import info_numbers
from rbi.envs.settings import EnvSettings
from rbi.envs.simulator import Simulator, info_row, row
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array, Arrays, Spaces


class VectorEnvs:
    """Implements `Envs` with one call of the simulator for each step of all its environments."""

    def __init__(self, simulator: Simulator, settings: EnvSettings) -> None:
        self.simulator, self.count = simulator, simulator.count
        self._info_keys = settings.info_keys
        self.observation_codec = ObservationCodec(simulator.env.single_observation_space, settings)
        action_space = simulator.env.single_action_space
        has_choices = ActionCodec(action_space, settings, masked=False).spec.choices > 0
        self._mask_source = self._find_mask() if settings.action_mask and has_choices else None
        self._actions = ActionCodec(action_space, settings, masked=self._mask_source is not None)
        self.spaces = Spaces(self.observation_codec.specs, self._actions.spec)
        self._ended = np.zeros(self.count, bool)  # Those that the next step will only reset.
        self._mask_method: Callable[[], Any] | None = None

    def reset(self, seeds: Array) -> Arrays:
        """Reset the simulator with the first of `seeds`, since it need not take more than one."""
        observation, info = self.simulator.reset(int(seeds[0]))
        self._ended = np.zeros(self.count, bool)
        self._mask_method = self.simulator.mask_method() if self._mask_source == "method" else None
        return self._encode(observation, info, unmasked=self._ended)

    def step(self, actions: Array) -> TimeStep:
        simulator, idle = self.simulator, self._ended
        values, reward, terminated, truncated, info = self._step(actions)
        done = terminated | truncated
        ended = np.flatnonzero(done)
        if simulator.mode == AutoresetMode.SAME_STEP:
            observation = final = self._encode(values, info, unmasked=np.zeros_like(done))
            if len(ended):
                last, info = simulator.final(info)
                final = _replaced(
                    observation, ended, self._encode_final(last, info, ended, terminated)
                )
        else:
            simulator.require_no_same_step_reset(info)
            simulator.require_only_reset(idle, reward, done)
            observation = final = self._encode(values, info, unmasked=terminated)
        keys = self._info_keys
        infos = {i: info_numbers(info_row(info, i), keys) for i in ended.tolist()} if keys else {}
        is_waiting = False
        if simulator.mode == AutoresetMode.DISABLED and len(ended):
            observation = self._reset_ended(done, final)
        elif simulator.mode == AutoresetMode.NEXT_STEP and done.all():
            observation = self._reset_all_by_stepping(actions)
        elif simulator.mode == AutoresetMode.NEXT_STEP:
            self._ended, is_waiting = done, bool(len(ended) or idle.any())
            reward[idle] = 0
        return TimeStep(
            final_observation=final,
            observation=observation,
            reward=reward,
            terminated=terminated,
            truncated=truncated & ~terminated,
            life_lost=np.zeros(self.count, bool),
            info=infos,
            idle=idle if is_waiting else None,
        )

    def set_attribute(self, name: str, value: Any) -> None:
        self.simulator.set_attribute(name, value)

    def close(self) -> None:
        self.simulator.env.close()

    def _step(self, actions: Array) -> tuple[Any, Array, Array, Array, Mapping[str, Any]]:
        """Step the simulator, and return what it gave, with checked rewards and flags [E]."""
        result = unpack_step(self.simulator.env.step(self._actions.to_env_batched(actions)))
        values, reward, terminated, truncated, info = result
        for name, given in ("reward", reward), ("terminated", terminated), ("truncated", truncated):
            if not hasattr(given, "__len__") or len(given) != self.count:
                raise RbiError(
                    f"The simulator's {name} is {given!r:.80}. Give one value for each of its "
                    f"{self.count} environments."
                )
        flags = checked_flags(terminated, "terminated"), checked_flags(truncated, "truncated")
        return values, checked_rewards(reward), *flags, info

    def _reset_all_by_stepping(self, actions: Array) -> Arrays:
        """Take the step that resets every environment, which no policy has to wait for."""
        values, reward, terminated, truncated, info = self._step(actions)
        self.simulator.require_only_reset(~self._ended, reward, terminated | truncated)
        return self._encode(values, info, unmasked=self._ended)

    def _reset_ended(self, done: Array, final: Arrays) -> Arrays:
        """Reset the environments that are `done` [E], and return all observations [E, ...]."""
        after = self._encode(*self.simulator.reset_some(done), unmasked=~done)
        if any(name != MASK and (v != final[name])[~done].any() for name, v in after.items()):
            raise RbiError(
                'The simulator\'s reset changed environments that options["reset_mask"] left out. '
                "Make it return their observations as they were, or use another autoreset mode."
            )
        return _replaced(final, done, {name: values[done] for name, values in after.items()})

    def _find_mask(self) -> Literal["observation", "method", "info"] | None:
        """Return where the action masks are, looking in the same order as for one environment."""
        space = self.simulator.env.single_observation_space
        if isinstance(space, spaces.Dict) and MASK in space.spaces:
            return "observation"
        if self.simulator.mask_method():
            return "method"
        return "info" if MASK in self.simulator.reset(None)[1] else None

    def _encode(self, values: Any, info: Mapping[str, Any], unmasked: Array) -> Arrays:
        """Convert a batch of observations. Masks are not read where `unmasked` [E] is true."""
        arrays = self.observation_codec.encode_batched(values, self.count)
        if self._mask_source:
            source = values if self._mask_source == "observation" else info
            given = self._mask_method() if self._mask_method else source.get(MASK)
            if isinstance(given, Mapping | tuple):
                given = [row(given, i) for i in range(self.count)]
            arrays[MASK] = checked_masks(given, self._actions, unmasked)
        return arrays

    def _encode_final(
        self, last: Any, info: Mapping[str, Any], ended: Array, terminated: Array
    ) -> Arrays:
        """Convert the last observations of the environments `ended` [N], to arrays [N, ...]."""
        values = [row(last, i) for i in ended]
        arrays = self.observation_codec.encode(values)
        if self._mask_source:
            in_observation = self._mask_source == "observation"
            sources = values if in_observation else [info_row(info, i) for i in ended]
            # A method can no longer be asked for the mask of an episode that has been replaced.
            unmasked = terminated[ended] | (self._mask_source == "method")
            pairs = zip(sources, unmasked, strict=True)
            arrays[MASK] = np.array([checked_mask(s.get(MASK), self._actions, u) for s, u in pairs])
        return arrays


def _replaced(arrays: Arrays, where: Array, rows: Arrays) -> Arrays:
    """Return a copy of `arrays` [E, ...] that has `rows` [N, ...] at `where`."""
    copies = {name: values.copy() for name, values in arrays.items()}
    for name, values in copies.items():
        values[where] = rows[name]
    return copies
