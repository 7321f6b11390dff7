"""The replay buffer, with uniform or prioritised sampling (Schaul et al. 2016).

It samples *windows*: runs of `length + n_step` consecutive steps of one environment, as `BatchSpec`
describes. An n-step transition is a window of length 1, and R2D2's sequences are longer ones. A
window is sampled with probability proportional to priority ** exponent. The exponent is 0 for
uniform replay.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from rbi.envs.goals import GoalFunctions
from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.experience.chunk import Chunk
from rbi.experience.fields import PRIORITY
from rbi.experience.hindsight import relabel
from rbi.experience.ring import Ring
from rbi.experience.sum_tree import SumTree
from rbi.experience.windows import (
    CompressedBatch,
    gather_observations,
    gather_policy_inputs,
    gather_steps,
)
from rbi.interfaces import Array, Arrays, BatchSpec, ReplayPlan


class Sample(NamedTuple):
    """A sampled batch, and the keys of its windows."""

    batch: Arrays
    keys: Array
    """[B], to pass to `update_priorities`."""


class ReplayBuffer:
    """Stores the newest chunks in a `Ring`, and samples batches of windows from them.

    A window is identified by its first row, and can be sampled once its last row has arrived. Frame
    stacks are built at sampling time, so each frame is stored once.
    """

    def __init__(
        self,
        batch_spec: BatchSpec,
        plan: ReplayPlan,
        stack: int,
        rng: np.random.Generator,
        goals: GoalFunctions | None = None,
    ) -> None:
        self.ring = Ring(plan.capacity)
        self._plan, self._goals = plan, goals
        self._batch_spec, self._stack, self._rng = batch_spec, stack, rng
        self._span = batch_spec.length + batch_spec.n_step
        self._history = batch_spec.burn_in + stack - 1
        self._on_stride = np.zeros(plan.capacity + 1, bool)
        self._exponent = plan.priority_exponent if batch_spec.sampler == "prioritised" else 0.0
        self._priority = np.zeros(plan.capacity + 1, np.float32)  # 0 where no window starts.
        self._highest_priority = 1.0
        self._tree = SumTree(plan.capacity)

    @property
    def can_sample(self) -> bool:
        """Whether the buffer holds at least one complete window."""
        return self._tree.total > 0

    @property
    def nbytes(self) -> int:
        """The memory that the stored rows use."""
        # Each row also has a float64 in the sum tree and a bool in `_on_stride`.
        return self.ring.nbytes + self.ring.rows * (self._priority.itemsize + 8 + 1)

    def add(self, chunk: Chunk) -> None:
        """Add a chunk, and evict the oldest chunks if the buffer is full."""
        ring = self.ring
        ring.require_same_fields(chunk)
        if chunk.rows > ring.capacity:
            raise RbiError(
                f"A chunk of {chunk.rows:,} rows does not fit a replay buffer of "
                f"{ring.capacity:,}. "
                "Raise replay.capacity, or lower actors.num_envs or actors.chunk_steps."
            )
        while ring.rows + chunk.rows > ring.capacity:
            self._evict()
        slots, before_gaps = ring.append(chunk)
        stride = self._batch_spec.stride
        self._on_stride[slots] = stride == 1 or chunk.row_indices() % stride == 0
        initial = chunk[PRIORITY] if PRIORITY in chunk else np.zeros(chunk.rows)
        self._enable_windows(ring.walk(ring.previous, slots, self._span)[-1], initial)
        if len(before_gaps):
            # A lost chunk counts as a truncation: the windows that waited for it end at the gap.
            waiting = ring.walk(ring.previous, before_gaps, self._span - 1).ravel()
            self._enable_windows(waiting, np.zeros(len(waiting)))

    def sample(self) -> Sample:
        """Sample a batch, with the fields and shapes that `BatchSpec` describes."""
        batch, keys = self.sample_compressed()
        return Sample(decoded(batch), keys)

    def sample_compressed(self) -> tuple[CompressedBatch, Array]:
        """Sample a batch whose frames are still compressed, and return it with its keys [B].

        Sampling is stratified: one window comes from each of B equal parts of the total mass.
        """
        ring, batch_spec = self.ring, self._batch_spec
        size = batch_spec.batch
        starts = self._tree.find((np.arange(size) + self._rng.random(size)) / size)
        rows = ring.walk(ring.following, starts, self._span)
        steps = gather_steps(ring.columns, rows)
        if batch_spec.unrolled:
            burn_in = ring.walk(ring.previous, starts, batch_spec.burn_in)[:0:-1]
            batch = gather_policy_inputs(ring, np.concatenate([burn_in, rows]), self._stack)
        elif batch_spec.all_observations:
            batch = gather_observations(ring, rows, self._stack)
        else:
            horizon = np.logical_and.accumulate(steps["valid"][: batch_spec.n_step]).sum(axis=0)
            bootstrap = rows[horizon, np.arange(size)]  # n steps on, or the episode's end.
            batch = gather_observations(ring, np.stack([starts, bootstrap]), self._stack)
        mass = self._tree.get(starts)
        batch["weight"] = (mass.min() / mass).astype(np.float32)
        batch[PRIORITY] = self._priority[starts]
        batch |= steps
        if self._goals:  # The fields that it changes are never compressed.
            relabel(cast(Arrays, batch), rows, ring, self._plan, self._goals, self._rng)
        return batch, ring.row_numbers(starts)

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        """Set the priorities [B] of sampled windows.

        Windows that were evicted since, and priorities that are not finite and positive, are
        ignored. So are all of them in uniform replay.
        """
        if self._batch_spec.sampler != "prioritised":
            return
        slots = keys % self.ring.capacity
        is_stored = (keys >= self.ring.oldest_row) & (self._priority[slots] > 0)
        keep = is_stored & _is_valid_priority(priorities)
        self._set_priorities(slots[keep], priorities[keep])

    def state(self) -> tuple[dict[str, Any], Array]:
        """Return what a checkpoint needs besides the chunks.

        Returns:
            Values that can be written as JSON, and each row's priority, oldest first.
        """
        ring = self.ring
        values = {
            "first_rows": {str(stored.number): stored.first_row for stored in ring.chunks},
            "oldest_row": ring.oldest_row,
            "next_chunk": ring.next_chunk,
            "highest_priority": self._highest_priority,
            "rng": self._rng.bit_generator.state,
        }
        return values, self._priority[np.arange(ring.oldest_row, ring.next_row) % ring.capacity]

    def restore(
        self, values: Mapping[str, Any], priorities: Array, chunks: Iterable[tuple[int, Chunk]]
    ) -> None:
        """Refill an empty buffer from what `state` returned, and from (number, chunk) pairs.

        Chunks that could not be read may be left out.
        """
        ring = self.ring
        ring.next_row = values["oldest_row"]
        for number, chunk in chunks:
            ring.next_chunk = number
            self.add(chunk)
        for stored in ring.chunks:
            slots = ring.slots_of(stored)
            start = values["first_rows"][str(stored.number)] - values["oldest_row"]
            saved = priorities[start : start + stored.rows]
            keep = (self._priority[slots] > 0) & (saved > 0)
            self._set_priorities(slots[keep], saved[keep])
        ring.next_chunk = values["next_chunk"]
        self._highest_priority = values["highest_priority"]
        self._rng.bit_generator.state = values["rng"]

    def _enable_windows(self, starts: Array, priorities: Array) -> None:
        """Let the complete windows that begin at `starts` [N] be sampled.

        A window without a valid priority gets the highest so far. Windows that are off the stride,
        hold no step, or lack their history are skipped.
        """
        ring = self.ring
        on_stride = self._on_stride[starts]
        starts, priorities = starts[on_stride], priorities[on_stride]
        trained = ring.walk(ring.following, starts, self._batch_spec.length)[1:]
        keep = ~ring.columns["first"][trained].all(axis=0) & self._has_history(starts)
        priorities = np.where(_is_valid_priority(priorities), priorities, self._highest_priority)
        self._set_priorities(starts[keep], priorities[keep])

    def _has_history(self, starts: Array) -> Array:
        """Return whether the rows that each window's frame stack and burn-in need are stored.

        A window needs no rows from before the start of its episode.
        """
        path = self.ring.walk(self.ring.previous, starts, self._history)
        is_stored = path != self.ring.sentinel
        return is_stored[-1] | (is_stored & self.ring.columns["first"][path]).any(axis=0)

    def _evict(self) -> None:
        """Drop the oldest chunk, and stop sampling the windows that needed its rows."""
        ring = self.ring
        evicted, orphans = ring.evict()
        near = ring.walk(ring.following, orphans, self._history).ravel()
        lost_history = near[(near != ring.sentinel) & ~self._has_history(near)]
        disabled = np.concatenate([evicted, lost_history])
        self._set_priorities(disabled, np.zeros(len(disabled)))

    def _set_priorities(self, slots: Array, priorities: Array) -> None:
        """Write priorities, and their masses in the sum tree. A priority of 0 is never sampled."""
        self._priority[slots] = priorities
        stored = self._priority[slots].astype(np.float64)
        self._highest_priority = float(stored.max(initial=self._highest_priority))
        self._tree.set(slots, np.where(stored > 0, stored**self._exponent, 0))


def _is_valid_priority(priorities: Array) -> Array:
    """Return where `priorities` are finite and positive."""
    return np.isfinite(priorities) & (priorities > 0)
