"""A game of several agents as one of them sees it, while opponents play the others."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rbi.envs.attributes import set_attribute
from rbi.envs.base import TimeStep
from rbi.envs.gym import info_numbers
from rbi.envs.multi_agent.batch import MultiAgentEnvs, Turns
from rbi.envs.multi_agent.openings import RandomOpenings
from rbi.envs.multi_agent.opponents import Opponent, RandomOpponent
from rbi.interfaces import Array, Arrays

OUTCOME, SIDE = "game_outcome", "game_side"
"""Keys of an episode's info. The first is 1, 0.5 or 0 as the agent's return is above, at or below
the others' mean. The second is the agent's index in `possible_agents`."""
_PROBED_GAMES, _PROBED_STEPS = 5, 1000


class OneAgentEnvs:
    """Implements `Envs` for one agent in each of `count` games. The others play at random at first.

    Games are numbered, and in game number n the agent is `possible_agents[n % N]`. A game is
    restarted in the step after its end, in which its environment is idle. If a game ends before the
    agent's first turn, the agent gets one step, whose action is ignored.
    """

    simulator = None

    def __init__(self, games: MultiAgentEnvs, count: int) -> None:
        self.games, self.count, self._sides = games, count, len(games.agents)
        self.spaces, self.observation_codec = games.spaces, games.observation_codec
        self.random = RandomOpponent(self.spaces.actions)
        self.choose_opponent: Callable[[int], Opponent] = lambda _: self.random
        """Returns the opponent for the game of a number."""
        self.random_moves = 0
        """So many of each agent's first actions in a game are replaced with random ones."""
        self.openings: RandomOpenings | None = None
        """Moves that are made before the agent and its opponent take over."""
        self._opponents: list[Opponent] = [self.random] * count
        self._numbers = np.arange(count)
        self._next_number = 0
        self._moves: dict[int, Array] = {}  # By row: actions that are chosen, but not taken yet.
        self._reward = np.zeros(count, np.float32)
        self._terminated, self._truncated, self._is_over = np.zeros((3, count), bool)
        self._observation: dict[str, Array] = {}
        self._infos: dict[int, dict[str, float]] = {}

    def reset(self, seeds: Array) -> Arrays:
        self.games.create(self.count)
        self._numbers = self._next_number + np.arange(self.count)
        self._next_number += self.count
        self.random.rng, self._is_over[:] = np.random.default_rng(seeds), False
        self._observation = {name: v[: self.count] for name, v in self.games.blank().items()}
        self._play(set(), dict(enumerate(seeds.tolist())))
        return self._copied_observation()

    def step(self, actions: Array, finished: Array | None = None) -> TimeStep:
        """Take `actions` [E, ...], except in the environments that are `finished` [E]."""
        active = np.ones(self.count, bool) if finished is None else ~finished
        idle, stepped = active & self._is_over, active & ~self._is_over
        moving = np.flatnonzero(stepped & ~self._terminated & ~self._truncated)
        rows = moving * self._sides + self._numbers[moving] % self._sides
        self._moves = dict(zip(rows.tolist(), actions[moving], strict=True)) | self._moves
        self._numbers += idle
        self._play(set(moving.tolist()), dict.fromkeys(np.flatnonzero(idle).tolist()))
        terminated, truncated = self._terminated & stepped, self._truncated & stepped
        self._is_over = (self._is_over & ~idle) | (ended := terminated | truncated)
        return TimeStep(
            final_observation=(observation := self._copied_observation()),
            observation=observation,
            reward=self._reward * stepped,
            terminated=terminated,
            truncated=truncated,
            life_lost=np.zeros(self.count, bool),
            info={env: self._infos.pop(env) for env in np.flatnonzero(ended).tolist()},
            idle=idle,
        )

    def set_attribute(self, name: str, value: Any) -> None:
        for reader in self.games.readers:
            set_attribute(reader.env.unwrapped, name, value)

    def close(self) -> None:
        self.games.close()

    def _play(self, moving: set[int], restarts: Mapping[int, int | None]) -> None:
        """Go on with the games in `moving` and start `restarts`, until each is the agent's turn."""
        sides = self._sides
        while moving or restarts:
            for env in restarts:
                self._opponents[env] = self.choose_opponent(int(self._numbers[env]))
            actions = {row: a for row, a in self._moves.items() if row // sides in moving}
            moving = moving.union(restarts)
            self._moves = {row: a for row, a in self._moves.items() if row // sides not in moving}
            turns = self.games.step(actions, restarts)
            if self.openings:
                opening, turns = self.openings.split(turns, restarts)
                self._move_at_random(opening)
            is_own = turns.rows % sides == self._numbers[turns.rows // sides] % sides
            self._keep(own := turns.where(is_own))
            self._choose(turns.where(~is_own & ~turns.done))
            if self.random_moves:
                self._randomise(turns.where(~turns.done))
            moving.difference_update((own.rows // sides).tolist())
            # The agent has not appeared in these, so it takes the next side.
            restarts = dict.fromkeys(env for env in moving if self.games.readers[env].is_over)
            self._numbers[list(restarts)] += 1
            moving.difference_update(restarts)

    def _keep(self, turns: Turns) -> None:
        """Keep the agent's own turns, for the result of the step."""
        envs = turns.rows // self._sides
        for name, values in turns.observation.items():
            self._observation[name][envs] = values
        self._reward[envs] = turns.reward
        self._terminated[envs], self._truncated[envs] = turns.terminated, turns.truncated
        for index in turns.done.nonzero()[0].tolist():
            env, side = divmod(int(turns.rows[index]), self._sides)
            returns = self.games.returns.reshape(-1, self._sides)[env]
            outcome = (1 + float(np.sign((returns[side] - returns).sum()))) / 2
            info = info_numbers(turns.given[index].info, self.games.settings.info_keys)
            self._infos[env] = info | {OUTCOME: outcome, SIDE: side, **self._opponents[env].info}

    def _choose(self, turns: Turns) -> None:
        """Have each opponent choose its actions, in one batch."""
        opponents = [self._opponents[env] for env in (turns.rows // self._sides).tolist()]
        for opponent in dict.fromkeys(opponents):
            theirs = turns.where(np.array([one is opponent for one in opponents]))
            self._moves.update(zip(theirs.rows.tolist(), opponent.act(theirs), strict=True))

    def _randomise(self, turns: Turns) -> None:
        readers = [self.games.readers[row // self._sides] for row in turns.rows]
        steps = [one.steps[turn.agent] for one, turn in zip(readers, turns.given, strict=True)]
        self._move_at_random(turns.where(np.array(steps, int) < self.random_moves))

    def _move_at_random(self, turns: Turns) -> None:
        if turns.given:
            self._moves.update(zip(turns.rows.tolist(), self.random.act(turns), strict=True))

    def _copied_observation(self) -> Arrays:
        return {name: values.copy() for name, values in self._observation.items()}


def has_opposite_rewards(games: MultiAgentEnvs) -> bool:
    """Return whether there are two agents, whose returns in random games are opposite and not 0."""
    if len(games.agents) != 2:
        return False
    envs, found = OneAgentEnvs(games, 1), Counter[bool]()
    envs.random_moves = games.settings.max_frames
    envs.reset(np.zeros(1, np.int32))
    for _ in range(_PROBED_STEPS):
        envs.step(envs.spaces.actions.blank(1))
        if games.readers[0].is_over and games.returns.any():
            found[bool(np.isclose(games.returns[0], -games.returns[1]))] += 1
        if found[False] or found[True] == _PROBED_GAMES:
            break
    return bool(found[True]) and not found[False]
