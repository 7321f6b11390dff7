"""Replay: which windows can be drawn, with what priority, and the drawing itself."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from rbi.envs.goals import GoalRules
from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.experience.chunk import Chunk
from rbi.experience.fields import PRIORITY
from rbi.experience.hindsight import relabel
from rbi.experience.ring import Ring
from rbi.experience.sum_tree import SumTree
from rbi.experience.windows import Gathered, gather_observations, gather_seen, gather_steps
from rbi.interfaces import Array, Arrays, BatchSpec, ReplayPlan


class Sample(NamedTuple):
    batch: Arrays
    keys: Array
    """[B], to hand back with new priorities."""


class ReplayBuffer:
    """A window is known by its first row, and can be drawn once its last row has arrived."""

    def __init__(
        self,
        batch_spec: BatchSpec,
        plan: ReplayPlan,
        stack: int,
        rng: np.random.Generator,
        goals: GoalRules | None = None,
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
        return self._tree.total > 0

    @property
    def nbytes(self) -> int:
        return self.ring.nbytes + self.ring.rows * (self._priority.itemsize + 9)

    def add(self, chunk: Chunk) -> None:
        """Take in a chunk, and drop the oldest to make room."""
        ring = self.ring
        ring.require_same_fields(chunk)
        if chunk.rows > ring.capacity:
            raise RbiError(
                f"A chunk of {chunk.rows:,} rows does not fit a replay of {ring.capacity:,}. "
                "Raise replay.capacity, or lower --n-envs or actors.chunk_steps."
            )
        while ring.rows + chunk.rows > ring.capacity:
            self._evict()
        slots, broken_off = ring.append(chunk)
        stride = self._batch_spec.stride
        self._on_stride[slots] = stride == 1 or chunk.row_indices() % stride == 0
        given = chunk[PRIORITY] if PRIORITY in chunk else np.zeros(chunk.rows)
        self._open(ring.walk(ring.previous, slots, self._span)[-1], given)
        if len(broken_off):
            # A gap counts as a time-out: the windows that waited for the lost rows end there.
            waiting = ring.walk(ring.previous, broken_off, self._span - 1).ravel()
            self._open(waiting, np.zeros(len(waiting)))

    def sample(self) -> Sample:
        """A batch as `BatchSpec` describes it."""
        batch, keys = self.sample_compressed()
        return Sample(decoded(batch), keys)

    def sample_compressed(self) -> tuple[Gathered, Array]:
        """A sample whose frames are still packed: one from each equal share of the total mass."""
        ring, batch_spec = self.ring, self._batch_spec
        quantiles = (
            np.arange(batch_spec.batch) + self._rng.random(batch_spec.batch)
        ) / batch_spec.batch
        starts = self._tree.find(quantiles)
        rows = ring.walk(ring.following, starts, self._span)
        steps = gather_steps(ring.columns, rows)
        if batch_spec.unrolled:
            earlier = ring.walk(ring.previous, starts, batch_spec.burn_in)[:0:-1]
            batch = gather_seen(ring, np.concatenate([earlier, rows]), self._stack)
        else:
            horizon = np.logical_and.accumulate(steps["valid"][: batch_spec.n_step]).sum(axis=0)
            seen = np.stack([starts, rows[horizon, np.arange(batch_spec.batch)]])
            batch = gather_observations(ring, seen, self._stack)
        mass = self._tree.get(starts)
        batch["weight"] = (mass.min() / mass).astype(np.float32)
        batch[PRIORITY] = self._priority[starts]
        batch |= steps
        if self._goals:  # The fields that it changes are never packed.
            relabel(cast(Arrays, batch), rows, ring, self._plan, self._goals, self._rng)
        return batch, ring.row_numbers(starts)

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        """Rewrite the priorities [B] of drawn windows. Those evicted since are passed over."""
        slots = keys % self.ring.capacity
        keep = (keys >= self.ring.oldest_row) & (self._priority[slots] > 0) & _usable(priorities)
        self._set(slots[keep], priorities[keep])

    def state(self) -> tuple[dict[str, Any], Array]:
        """All that the chunks do not hold: plain values, and each row's priority, oldest first."""
        ring = self.ring
        values = {
            "first_rows": {str(held.number): held.first_row for held in ring.chunks},
            "oldest_row": ring.oldest_row,
            "next_chunk": ring.next_chunk,
            "highest_priority": self._highest_priority,
            "rng": self._rng.bit_generator.state,
        }
        return values, self._priority[np.arange(ring.oldest_row, ring.next_row) % ring.capacity]

    def restore(
        self, values: Mapping[str, Any], priorities: Array, chunks: Iterable[tuple[int, Chunk]]
    ) -> None:
        """Return to a `state`, given those of its numbered chunks that could be read."""
        ring = self.ring
        ring.next_row = values["oldest_row"]
        for number, chunk in chunks:
            ring.next_chunk = number
            self.add(chunk)
        for held in ring.chunks:
            slots = ring.slots_of(held)
            start = values["first_rows"][str(held.number)] - values["oldest_row"]
            saved = priorities[start : start + held.rows]
            keep = (self._priority[slots] > 0) & (saved > 0)
            self._set(slots[keep], saved[keep])
        ring.next_chunk = values["next_chunk"]
        self._highest_priority = values["highest_priority"]
        self._rng.bit_generator.state = values["rng"]

    def _open(self, starts: Array, priorities: Array) -> None:
        """Let complete windows be drawn. One without a usable priority gets the highest yet."""
        ring = self.ring
        on_stride = self._on_stride[starts]
        starts, priorities = starts[on_stride], priorities[on_stride]
        trained = ring.walk(ring.following, starts, self._batch_spec.length)[1:]
        keep = ~ring.columns["first"][trained].all(axis=0) & self._has_history(starts)
        priorities = np.where(_usable(priorities), priorities, self._highest_priority)
        self._set(starts[keep], priorities[keep])

    def _has_history(self, starts: Array) -> Array:
        """Whether the rows that a window looks back on are held, as far as its episode's start."""
        path = self.ring.walk(self.ring.previous, starts, self._history)
        held = path != self.ring.sentinel
        return held[-1] | (held & self.ring.columns["first"][path]).any(axis=0)

    def _evict(self) -> None:
        ring = self.ring
        gone, orphans = ring.evict()
        near = ring.walk(ring.following, orphans, self._history).ravel()
        closed = np.concatenate([gone, near[(near != ring.sentinel) & ~self._has_history(near)]])
        self._set(closed, np.zeros(len(closed)))

    def _set(self, slots: Array, priorities: Array) -> None:
        self._priority[slots] = priorities
        stored = self._priority[slots].astype(np.float64)
        self._highest_priority = float(stored.max(initial=self._highest_priority))
        self._tree.set(slots, np.where(stored > 0, stored**self._exponent, 0))


def _usable(priorities: Array) -> Array:
    return np.isfinite(priorities) & (priorities > 0)
