"""The steps of whole episodes, each with the return that followed it."""

import itertools
from collections.abc import Sequence

import numpy as np

from rbi.experience.chunk import Chunk
from rbi.experience.ring import Ring
from rbi.experience.windows import Gathered, gather_observations
from rbi.interfaces import Array, LearntRewards


class LoggedSteps:
    """A step is known by the row that it starts from."""

    def __init__(
        self, episodes: Sequence[Sequence[Chunk]], stack: int, learnt_rewards: LearntRewards
    ) -> None:
        """Each episode's chunks are in order, and hold nothing else."""
        rows = [sum(chunk.rows for chunk in episode) for episode in episodes]
        self._ring, self._stack = Ring(sum(rows)), stack
        for chunk in itertools.chain(*episodes):
            self._ring.append(chunk)
        columns, ends = self._ring.columns, np.cumsum(rows)
        self._last = np.repeat(ends - 1, rows)
        self.steps = np.setdiff1d(np.arange(ends[-1]), ends - 1)
        led_to = {name: columns[name][1:] for name in ("reward", "terminated", "life_lost")}
        self._return, self._discount = _sums(*learnt_rewards(led_to), self._last)
        self._bootstraps = bool(self._discount[self.steps].any())

    def batch(self, steps: Array) -> Gathered:
        """For `steps` [B], what `DataPlan` describes."""
        seen = np.stack([steps, self._last[steps]] if self._bootstraps else [steps])
        return gather_observations(self._ring, seen, self._stack) | {
            "action": self._ring.columns["action"][steps + 1][None],
            "terminated": self._ring.columns["terminated"][steps + 1][None],
            "return": self._return[steps][None],
            "discount": self._discount[steps][None],
        }


def _sums(rewards: Array, discounts: Array, last: Array) -> tuple[Array, Array]:
    """From each row [N] to its episode's `last`: the discounted rewards, and the discount left."""
    returns, left = np.zeros(len(last), np.float32), np.ones(len(last), np.float32)
    total, remaining = 0.0, 1.0
    for row, reward, discount, end in zip(
        range(len(last) - 1, -1, -1),
        *(values[::-1].tolist() for values in (rewards, discounts, last)),
        strict=True,
    ):
        total, remaining = (
            (0.0, 1.0) if row == end else (reward + discount * total, discount * remaining)
        )
        returns[row], left[row] = total, remaining
    return returns, left
