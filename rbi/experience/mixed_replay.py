"""A replay buffer whose batches hold a fixed share of given data (Ball et al. 2023, RLPD)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rbi.envs.goals import GoalFunctions
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.windows import CompressedBatch, joined
from rbi.interfaces import Array, BatchSpec, ReplayPlan


def windows_from_data(batch: int, share: float) -> int:
    """Return how many of a batch's windows come from the data, which must leave some for both."""
    if not 0 < (count := round(share * batch)) < batch:
        raise RbiError(
            f"data.share = {share} takes {count} of a batch of {batch} from the data. Choose a "
            "share that leaves some to the data and some to the actors, or raise batch."
        )
    return count


class MixedReplay(ReplayBuffer):
    """Holds the actors' steps, and the data in a second buffer that drops nothing.

    Each of the two has its own priorities and importance weights. The data's keys are negative.
    """

    def __init__(
        self,
        batch_spec: BatchSpec,
        plan: ReplayPlan,
        stack: int,
        rng: np.random.Generator,
        goals: GoalFunctions | None,
        share: float,
    ) -> None:
        count = windows_from_data(batch_spec.batch, share)
        super().__init__(
            replace(batch_spec, batch=batch_spec.batch - count), plan, stack, rng, goals
        )
        self._data_spec = replace(batch_spec, batch=count)
        self.data: ReplayBuffer

    def keep(self, chunks: Sequence[Chunk]) -> None:
        """Take in the data, before any other chunk. The actors' chunks are numbered after it."""
        self.data = self._data_buffer(chunks)
        for chunk in chunks:
            self.data.add(chunk)
        if not self.data.can_sample:
            raise RbiError("The data is too short for one window of steps. Give more of it.")
        self.ring.next_chunk = len(chunks)

    def sample_compressed(self) -> tuple[CompressedBatch, Array]:
        (own, own_keys), (data, keys) = super().sample_compressed(), self.data.sample_compressed()
        return joined(own, data), np.concatenate([own_keys, ~keys])

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        is_data = keys < 0
        super().update_priorities(keys[~is_data], priorities[~is_data])
        self.data.update_priorities(~keys[is_data], priorities[is_data])

    def state(self) -> tuple[dict[str, Any], Array]:
        (values, priorities), (data_values, data_priorities) = super().state(), self.data.state()
        return values | {"data": data_values}, np.concatenate([data_priorities, priorities])

    def restore(
        self, values: Mapping[str, Any], priorities: Array, chunks: Iterable[tuple[int, Chunk]]
    ) -> None:
        """Return to a `state`. Only the actors' chunks may be left out."""
        numbered, count = list(chunks), values["data"]["next_chunk"]
        self.data = self._data_buffer([chunk for _, chunk in numbered[:count]])
        data_priorities, priorities = np.split(priorities, [self.data.ring.capacity])
        self.data.restore(values["data"], data_priorities, numbered[:count])
        super().restore(values, priorities, numbered[count:])

    def _data_buffer(self, chunks: Sequence[Chunk]) -> ReplayBuffer:
        """Return an empty buffer that these chunks fill exactly."""
        plan = replace(self._plan, capacity=sum(chunk.rows for chunk in chunks))
        return ReplayBuffer(self._data_spec, plan, self._stack, self._rng, self._goals)
