"""Random moves at the start of a game, which no policy sees."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rbi.envs.multi_agent.batch import Turns


class RandomOpenings:
    """Starts each of `count` games of `sides` agents with 0 to `longest` moves, drawn uniformly.

    A move is one step of the environment: one agent's action, or in a parallel game those of all.
    """

    def __init__(self, longest: int, count: int, sides: int, rng: np.random.Generator) -> None:
        self._longest, self._sides, self._rng = longest, sides, rng
        self._moves_left = np.zeros(count, int)
        self._has_begun = np.zeros(count * sides, bool)

    def split(self, turns: Turns, restarted: Collection[int]) -> tuple[Turns, Turns]:
        """Return the turns that have to be played at random, and all others.

        An agent's first turn among the others is marked as its first. `restarted` are the
        environments in which a game has just begun.
        """
        new, envs = list(restarted), turns.rows // self._sides
        # With one length for all, the opponents of these games start in one batch.
        self._moves_left[new] = self._rng.integers(self._longest + 1)
        self._has_begun.reshape(-1, self._sides)[new] = False
        is_random = (self._moves_left[envs] > 0) & ~turns.done
        self._moves_left[np.unique(envs[is_random])] -= 1
        others = turns.where(~is_random)
        others = replace(others, first=~self._has_begun[others.rows])
        self._has_begun[others.rows] = True
        return turns.where(is_random), others
