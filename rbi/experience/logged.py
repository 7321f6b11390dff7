"""A data set in memory, for offline learning: its steps, each with its discounted return."""

import itertools
from collections.abc import Sequence

import numpy as np

from rbi.experience.chunk import Chunk
from rbi.experience.ring import Ring
from rbi.experience.windows import CompressedBatch, gather_observations, gather_steps
from rbi.interfaces import Array, LearntRewards


class DatasetBuffer:
    """Holds complete episodes in a `Ring`, and gathers batches of their steps.

    Each of `episodes` is a list of chunks, in order, that hold that episode and nothing else.
    """

    def __init__(
        self,
        episodes: Sequence[Sequence[Chunk]],
        stack: int,
        learnt_rewards: LearntRewards,
        one_step: bool = False,
    ) -> None:
        rows = [sum(chunk.rows for chunk in episode) for episode in episodes]
        self._ring, self._stack = Ring(sum(rows)), stack
        for chunk in itertools.chain(*episodes):
            self._ring.append(chunk)
        columns, ends = self._ring.columns, np.cumsum(rows)
        self._last = np.repeat(ends - 1, rows)
        self.steps = np.setdiff1d(np.arange(ends[-1]), ends - 1)
        """The index [N] of every step, which is that of the row that it starts from."""
        step_fields = {name: columns[name][1:] for name in ("reward", "terminated", "life_lost")}
        rewards, discounts = learnt_rewards(step_fields)
        if one_step:
            self._return, self._discount = rewards.astype(np.float32), discounts.astype(np.float32)
            self._last = np.arange(1, ends[-1] + 1)
        else:
            self._return, self._discount = _discounted_returns(rewards, discounts, self._last)
        self._bootstraps = bool(self._discount[self.steps].any())

    def batch(self, steps: Array) -> CompressedBatch:
        """Return the batch for the step indices `steps` [B], with the fields of `DataPlan`."""
        obs_rows = np.stack([steps, self._last[steps]] if self._bootstraps else [steps])
        return gather_observations(self._ring, obs_rows, self._stack) | {
            **gather_steps(self._ring.columns, np.stack([steps, steps + 1])),
            "return": self._return[steps][None],
            "discount": self._discount[steps][None],
        }


def _discounted_returns(rewards: Array, discounts: Array, last: Array) -> tuple[Array, Array]:
    """Return the discounted return [N] from each row, and the product of the discounts [N].

    Both run to the end of the row's episode, whose last row is `last` [N]. `rewards` and
    `discounts` [N - 1] belong to the step that starts from each row.
    """
    returns, final_discounts = np.zeros(len(last), np.float32), np.ones(len(last), np.float32)
    total, remaining = 0.0, 1.0
    reward, discount, end = rewards.tolist(), discounts.tolist(), last.tolist()
    for row in reversed(range(len(last))):
        if row == end[row]:
            total, remaining = 0.0, 1.0
        else:
            total, remaining = reward[row] + discount[row] * total, discount[row] * remaining
        returns[row], final_discounts[row] = total, remaining
    return returns, final_discounts
