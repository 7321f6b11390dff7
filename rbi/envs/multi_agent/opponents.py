"""What plays the other agents of a game: the protocol, random play, and a user's function."""

import inspect
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from rbi.envs.multi_agent.batch import MultiAgentEnvs, Turns
from rbi.errors import RbiError
from rbi.imports import find_named, require_fit, short_reference
from rbi.interfaces import MASK, ActionSpec, Array

_OPTIONAL_ARGUMENTS = (MASK, "agent", "env")


class Opponent(Protocol):
    """Chooses the actions of the agents that the policy does not play."""

    @property
    def info(self) -> Mapping[str, float]:
        """Added to the info of each episode that is played against it."""

    def act(self, turns: Turns) -> Array:
        """Return the actions [K, ...] of the agents whose turn it is."""


class RandomOpponent:
    """Takes each allowed action with equal probability."""

    info: Mapping[str, float] = {}

    def __init__(self, actions: ActionSpec) -> None:
        self._actions, self.rng = actions, np.random.default_rng(0)

    def act(self, turns: Turns) -> Array:
        spec, count = self._actions, len(turns.rows)
        draws = self.rng.random((count, spec.choices)) + turns.observation.get(MASK, 0)
        parts = np.split(draws, np.cumsum(spec.parts[:-1], dtype=int), axis=1)
        choices = [part.argmax(axis=1) for part in parts if part.size]
        numbers, blank = self.rng.uniform(-1, 1, (count, spec.numbers)), spec.blank(count)
        return np.column_stack([*choices, numbers]).astype(blank.dtype).reshape(blank.shape)


class FunctionOpponent:
    """Calls a user's function with each observation, as the environment gave it.

    The function also gets `action_mask`, `agent` and `env`, if it has parameters of those names.
    """

    info: Mapping[str, float] = {}

    def __init__(self, reference: str, envs: MultiAgentEnvs) -> None:
        self._name, self._envs = short_reference(reference), envs
        if not callable(function := find_named(reference)) or isinstance(function, type):
            raise RbiError(f"The opponent {self._name} has to be a function of an observation.")
        later = list(inspect.signature(function).parameters)[1:]
        self._function, self._wanted = function, [n for n in _OPTIONAL_ARGUMENTS if n in later]
        offered = f"An observation, with any of {', '.join(_OPTIONAL_ARGUMENTS)},"
        require_fit(self._name, function, (None,), dict.fromkeys(self._wanted), offered)

    def act(self, turns: Turns) -> Array:
        envs, masks, chosen = self._envs, turns.observation.get(MASK), []
        space = envs.action_codec.space
        for index, (row, turn) in enumerate(zip(turns.rows, turns.given, strict=True)):
            mask = None if masks is None else masks[index].copy()
            offered = mask, turn.agent, envs.readers[row // len(envs.agents)].env
            arguments = dict(zip(_OPTIONAL_ARGUMENTS, offered, strict=True))
            chosen.append(
                self._function(turn.observation, **{n: arguments[n] for n in self._wanted})
            )
        try:
            out: Any = create_empty_array(space, len(chosen))
            actions, _ = envs.action_codec.from_env_batched(concatenate(space, chosen, out))
        except (RbiError, TypeError, ValueError, KeyError, IndexError) as error:
            raise RbiError(
                f"The opponent {self._name} has to return an action of {space}, but among what it "
                f"returned is another value: {chosen!r:.200}."
            ) from error
        if masks is not None:
            self._require_allowed(actions, masks, chosen)
        return actions

    def _require_allowed(self, actions: Array, masks: Array, chosen: list[object]) -> None:
        offsets = np.cumsum([0, *self._envs.spaces.actions.parts[:-1]])
        choices = actions.reshape(len(actions), -1)[:, : len(offsets)].astype(int) + offsets
        if not (allowed := np.take_along_axis(masks, choices, axis=1).all(axis=1)).all():
            raise RbiError(
                f"The opponent {self._name} chose {chosen[allowed.argmin()]!r}, which the action "
                "mask forbids. Give the function a parameter action_mask, and choose from that."
            )
