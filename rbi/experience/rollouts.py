"""Fresh experience, which is handed over once and then forgotten."""

from dataclasses import dataclass, field

import numpy as np

from rbi.experience.chunk import Chunk
from rbi.experience.ring import Ring
from rbi.experience.windows import Gathered, gather_seen, gather_steps

FORGET_AFTER = 1000
"""Batches after which a silent source's history is dropped."""


@dataclass
class _Source:
    """One actor's chunks, without a gap between them."""

    history: list[Chunk] = field(default_factory=list)
    """Spent or stale chunks, whose last rows the fresh ones start from."""
    fresh: list[Chunk] = field(default_factory=list)
    last_batch: int = 0


class Rollouts:
    def __init__(self, stack: int) -> None:
        self._stack = stack
        self._sources: dict[int, _Source] = {}
        self._closed: list[_Source] = []
        self._batches = 0
        self.steps = 0
        """Fresh steps that wait for the next batch."""

    @property
    def held(self) -> int:
        return self.steps

    def add(self, chunk: Chunk, is_fresh: bool) -> None:
        """Its steps are dropped if they are stale, or if what led to them is lost."""
        source = self._sources.get(chunk.source) or _Source()
        known = source.history + source.fresh
        if known and known[-1].origin.number + 1 != chunk.origin.number:
            known = []
        has_history = [*known, chunk][0].origin.number == 0 or self._rows_each(known) >= self._stack
        if not (is_fresh and has_history):
            self._closed += [source] if source.fresh else []
            source = _Source(self._latest([*known, chunk]))
        else:
            source.fresh.append(chunk)
            self.steps += chunk.steps
        source.last_batch = self._batches
        self._sources[chunk.source] = source

    def take(self) -> Gathered:
        """All fresh steps, as the unrolled windows that `BatchSpec` describes."""
        sources = [source for source in (*self._closed, *self._sources.values()) if source.fresh]
        ring = Ring(sum(chunk.rows for one in sources for chunk in one.history + one.fresh))
        starts = []
        for source in sources:
            ring.forget_streams()
            for chunk in source.history:
                ring.append(chunk)
            sizes = [segment.rows for segment in source.fresh[0].segments]
            heads = ring.next_row + np.cumsum([0, *sizes[:-1]])
            for chunk in source.fresh:
                ring.append(chunk)
            starts.append(ring.previous[heads] if source.history else heads)
            source.history, source.fresh = self._latest(source.history + source.fresh), []
        self._closed, self.steps, self._batches = [], 0, self._batches + 1
        oldest = self._batches - FORGET_AFTER
        self._sources = {key: one for key, one in self._sources.items() if one.last_batch > oldest}
        rows = ring.walk_to_end(np.concatenate(starts))
        return {**gather_steps(ring.columns, rows), **gather_seen(ring, rows, self._stack)}

    def _latest(self, chunks: list[Chunk]) -> list[Chunk]:
        """As many of the newest chunks as a frame stack reaches back over."""
        while self._rows_each(chunks[1:]) >= self._stack:
            chunks = chunks[1:]
        return chunks

    @staticmethod
    def _rows_each(chunks: list[Chunk]) -> int:
        return sum(min(segment.rows for segment in chunk.segments) for chunk in chunks)
