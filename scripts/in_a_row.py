"""Two games for tuning self-play, which no reported result uses, and an opponent for them.

In both, pieces fall down their column, and four in a line win. `small` has 4 x 4 cells, and is a
draw with perfect play. `large` has 6 x 6.

Usage: rbi train rbi tune scripts/in_a_row.py:small --set eval.opponent=scripts/in_a_row.py:search
"""

import functools
import itertools
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from rbi.interfaces import Array

_LINE = 4


class Rules:
    """A square board. Each player's pieces are the bits of an integer."""

    def __init__(self, side: int, depth: int) -> None:
        self.side, self.depth = side, depth
        ways = itertools.product(range(side), range(side), [(0, 1), (1, 0), (1, 1), (1, -1)])
        self._lines = [
            sum(1 << side * (row + n * down) + column + n * right for n in range(_LINE))
            for row, column, (down, right) in ways
            if row + (_LINE - 1) * down < side and 0 <= column + (_LINE - 1) * right < side
        ]
        self.value = functools.lru_cache(2**18)(self._value)

    def moves(self, taken: int) -> dict[int, int]:
        """Return the bit that each allowed action sets."""
        free = (cell for cell in range(self.side**2) if not taken >> cell & 1)
        return {cell % self.side: 1 << cell for cell in free}

    def has_won(self, pieces: int) -> bool:
        return any(pieces & line == line for line in self._lines)

    def _value(self, mover: int, other: int, depth: int) -> int:
        """Return the result, 1, 0 or -1, that the mover can force within `depth` moves."""
        if self.has_won(other):
            return -1
        bits = self.moves(mover | other).values() if depth else ()
        return max((-self.value(other, mover | bit, depth - 1) for bit in bits), default=0)


_SMALL, _LARGE = Rules(4, depth=16), Rules(6, depth=2)


class InARow(AECEnv):  # type: ignore[misc]
    """A game with the observations and rewards of PettingZoo's board games."""

    def __init__(self, rules: Rules) -> None:
        self.rules, self.possible_agents = rules, ["first", "second"]
        self.metadata, self.render_mode = {"name": "in_a_row"}, None
        board, mask = (rules.side, rules.side, 2), (rules.side,)
        parts = {"observation": board, "action_mask": mask}
        seen = spaces.Dict(
            {name: spaces.Box(0, 1, shape, np.int8) for name, shape in parts.items()}
        )
        self._spaces = seen, spaces.Discrete(rules.side)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._spaces[0]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.pieces = dict.fromkeys(self.agents, 0)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> dict[str, Array]:
        side, both = self.rules.side, np.array([self.pieces[agent], self.pieces[_other(agent)]])
        board = (both >> np.arange(side**2)[:, None] & 1).reshape(side, side, 2).astype(np.int8)
        is_free = board[0].sum(axis=-1) == 0
        return {"observation": board, "action_mask": is_free.astype(np.int8)}

    def step(self, action: int) -> None:
        if self.terminations[mover := self.agent_selection]:
            self._was_dead_step(action)
            return
        moves = self.rules.moves(sum(self.pieces.values()))
        self.pieces[mover] |= moves[action]
        won, self.agent_selection = self.rules.has_won(self.pieces[mover]), _other(mover)
        if won or sum(self.pieces.values()).bit_count() == self.rules.side**2:
            self.rewards = {mover: float(won), _other(mover): -float(won)}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def small() -> InARow:
    return InARow(_SMALL)


def large() -> InARow:
    return InARow(_LARGE)


def search(observation: Any, agent: str, env: InARow) -> int:
    """Choose at random among the best moves: perfect ones in `small`, by two plies in `large`."""
    rules, mine, theirs = env.rules, env.pieces[agent], env.pieces[_other(agent)]
    depth = min(rules.depth, rules.side**2 - (mine | theirs).bit_count())
    moves = rules.moves(mine | theirs)
    values = {action: -rules.value(theirs, mine | bit, depth - 1) for action, bit in moves.items()}
    return int(np.random.choice([one for one in values if values[one] == max(values.values())]))


def _other(agent: str) -> str:
    return "second" if agent == "first" else "first"
