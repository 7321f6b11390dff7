"""Several PettingZoo environments that are stepped together, with a row for each agent of each."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.conversion.steps import checked_flags, checked_rewards
from rbi.envs.multi_agent.turns import Turn, TurnReader, agent_spaces
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import MASK, Array, Arrays, Spaces


@dataclass(frozen=True)
class Turns:
    """The turns of K agents. Every array is [K, ...]."""

    rows: Array
    observation: Arrays
    reward: Array
    """What each agent has got since its last action."""
    terminated: Array
    truncated: Array
    first: Array
    """Whether it is the agent's first turn in its game, which follows no action of its own."""
    given: Sequence[Turn]
    """The turns as the environments gave them."""

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated

    def where(self, chosen: Array) -> "Turns":
        """Return the turns for which `chosen` [K] is true."""
        if len(kept := chosen.nonzero()[0]) == len(chosen):
            return self
        observation = {name: values[kept] for name, values in self.observation.items()}
        steps = (one[kept] for one in (self.reward, self.terminated, self.truncated, self.first))
        given = [self.given[index] for index in kept.tolist()]
        reward, terminated, truncated, first = steps
        return Turns(self.rows[kept], observation, reward, terminated, truncated, first, given)


class MultiAgentEnvs:
    """G environments of N agents each. The agent `a` of environment `g` has the row `g * N + a`.

    It starts with one environment, which is enough to tell the spaces.
    """

    def __init__(self, first: Any, make: Callable[[], Any], settings: EnvSettings) -> None:
        observation_space, action_space = agent_spaces(first)
        self.agents: list[Hashable] = list(first.possible_agents)
        self.readers = [TurnReader(first, settings.max_frames)]
        self._make, self.settings = make, settings
        self._index = {agent: index for index, agent in enumerate(self.agents)}
        self.observation_codec = ObservationCodec(observation_space, settings)
        self._observes_mask = (
            isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces
        )
        masked = (
            settings.action_mask and ActionCodec(action_space, settings, False).spec.choices > 0
        )
        masked = masked and (
            self._observes_mask or any(MASK in turn.info for turn in self.readers[0].reset(0))
        )
        self.action_codec = ActionCodec(action_space, settings, masked)
        self.spaces = Spaces(self.observation_codec.specs, self.action_codec.spec)
        self.returns = np.zeros(0)
        """The sum of the rewards [G * N] that each agent has been given in its game."""
        self._early_rewards = np.zeros(0, np.float32)

    def create(self, count: int) -> None:
        """Make environments until there are `count`."""
        missing = range(len(self.readers), count)
        self.readers += [TurnReader(self._make(), self.settings.max_frames) for _ in missing]
        if len(self.returns) < (rows := len(self.readers) * len(self.agents)):
            self.returns, self._early_rewards = np.zeros(rows), np.zeros(rows, np.float32)

    def blank(self) -> dict[str, Array]:
        """Return observations [G * N, ...] of zeros, with masks that allow every action."""
        rows, specs, actions = len(self.returns), self.spaces.observations, self.spaces.actions
        parts = {name: np.zeros((rows, *spec.shape), spec.dtype) for name, spec in specs.items()}
        return parts | ({MASK: np.ones((rows, actions.choices), bool)} if actions.masked else {})

    def reset(self, seeds: Array) -> Turns:
        """Start a game in each of G environments, with `seeds` [G]."""
        self.create(len(seeds))
        return self.step({}, dict(enumerate(seeds.tolist())))

    def step(self, actions: Mapping[int, Array], restarts: Mapping[int, int | None]) -> Turns:
        """Step some environments, restart others, and return the turns that follow.

        Args:
            actions: By row, for all of those agents of an environment whose turn it is.
            restarts: By environment, the seed of its new game, or None.
        """
        count, by_env = len(self.agents), defaultdict[int, dict[Hashable, Any]](dict)
        for row, action in actions.items():
            by_env[row // count][self.agents[row % count]] = self.action_codec.to_env(action)
        copies: list[tuple[Any, ...]] = []
        for env, moves in by_env.items():
            copies += self._copies(env, self.readers[env].step(moves))
        for env, seed in restarts.items():
            self.returns[env * count : (env + 1) * count] = 0
            copies += self._copies(env, self.readers[env].reset(seed))
        return self._turns(*zip(*copies, strict=True))

    def close(self) -> None:
        for reader in self.readers:
            reader.env.close()

    def _copies(self, env: int, turns: Iterable[Turn]) -> Iterable[tuple[Any, ...]]:
        """Yield the arguments of `_turns` for each turn, before its environment goes on."""
        for turn in turns:
            if turn.agent not in self._index:
                raise RbiError(f"The agent {turn.agent!r} is not in possible_agents. Add it there.")
            row = env * len(self.agents) + self._index[turn.agent]
            observation = self.observation_codec.copy(turn.observation)
            mask = self._mask(turn) if self.spaces.actions.masked else None
            yield row, turn, observation, mask, not self.readers[env].steps[turn.agent]

    def _mask(self, turn: Turn) -> Array:
        given = turn.observation[MASK] if self._observes_mask else turn.info.get(MASK)
        # Many games allow nothing to an agent whose turn it is not, as when they are cut off.
        is_empty = turn.done and (given is None or not any(map(np.any, _parts(given))))
        return checked_mask(given, self.action_codec, turn.terminated or is_empty)

    def _turns(self, *columns: Sequence[Any]) -> Turns:
        rows, given, copies, masks, first = (
            np.array(columns[0]),
            *columns[1:4],
            np.array(columns[4]),
        )
        observation = self.observation_codec.encode_copies(copies)
        observation |= {MASK: np.array(masks)} if self.spaces.actions.masked else {}
        reward = checked_rewards([turn.reward for turn in given])
        terminated = checked_flags([turn.terminated for turn in given], "terminated")
        truncated = checked_flags([turn.truncated for turn in given], "truncated") & ~terminated
        self.returns[rows] += reward
        # A reward from before an agent's first action is added to that action's.
        total = reward + self._early_rewards[rows] * ~first
        self._early_rewards[rows] = held = reward * (first & ~terminated & ~truncated)
        return Turns(rows, observation, total - held, terminated, truncated, first, given)


def _parts(mask: Any) -> Iterable[Any]:
    """Return the parts of an action mask, which may be a dict or a tuple."""
    return mask.values() if isinstance(mask, Mapping) else mask if type(mask) is tuple else [mask]
