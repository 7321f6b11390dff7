"""The rollout buffer of on-policy algorithms, which train on each step in only one batch."""

from dataclasses import dataclass, field

import numpy as np

from rbi.experience.chunk import Chunk
from rbi.experience.ring import Ring
from rbi.experience.windows import CompressedBatch, gather_rollouts

FORGET_AFTER = 1000
"""An actor that has sent nothing for this many batches is forgotten."""


@dataclass
class _Source:
    """The consecutive chunks of one actor that are still needed."""

    history: list[Chunk] = field(default_factory=list)
    """Used or stale chunks, kept because the next frame stacks begin in their last rows."""
    fresh: list[Chunk] = field(default_factory=list)
    """Chunks that have not been trained on yet."""
    last_batch: int = 0


class Rollouts:
    """Collects the actors' chunks until the learner takes them all as one batch."""

    def __init__(self, stack: int) -> None:
        self._stack = stack
        self._sources: dict[int, _Source] = {}
        self._closed: list[_Source] = []  # Fresh chunks that a gap or a stale chunk followed.
        self._batches = 0
        self.steps = 0
        """The number of steps that the next batch will hold."""

    @property
    def held(self) -> int:
        """The number of steps in the buffer. It differs from `steps` only in `WholeEpisodes`."""
        return self.steps

    def add(self, chunk: Chunk, is_fresh: bool) -> None:
        """Add a chunk. `is_fresh` says whether its weights are recent enough to train on.

        Its steps are dropped if they are stale, or if the frames before them were lost.
        """
        source = self._sources.get(chunk.source) or _Source()
        known = source.history + source.fresh
        if known and known[-1].origin.number + 1 != chunk.origin.number:
            known = []
        is_from_start = (known[0] if known else chunk).origin.number == 0
        has_history = is_from_start or self._rows_per_stream(known) >= self._stack
        if is_fresh and has_history:
            source.fresh.append(chunk)
            self.steps += chunk.steps
        else:
            if source.fresh:
                self._closed.append(source)
            source = _Source(self._stack_history([*known, chunk]))
        source.last_batch = self._batches
        self._sources[chunk.source] = source

    def take(self, multiple: int = 1) -> CompressedBatch:
        """Remove and return all fresh steps, as the unrolled windows [T, B] of `BatchSpec`.

        They are padded until T is a multiple of `multiple`.
        """
        sources = [source for source in (*self._closed, *self._sources.values()) if source.fresh]
        ring = Ring(sum(chunk.rows for s in sources for chunk in s.history + s.fresh))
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
            source.history, source.fresh = self._stack_history(source.history + source.fresh), []
        self._closed, self.steps, self._batches = [], 0, self._batches + 1
        oldest = self._batches - FORGET_AFTER
        self._sources = {key: s for key, s in self._sources.items() if s.last_batch > oldest}
        rows = ring.walk_to_end(np.concatenate(starts))
        return gather_rollouts(ring, rows, self._stack, multiple)

    def _stack_history(self, chunks: list[Chunk]) -> list[Chunk]:
        """Return the fewest of the newest chunks that still fill a frame stack."""
        while self._rows_per_stream(chunks[1:]) >= self._stack:
            chunks = chunks[1:]
        return chunks

    @staticmethod
    def _rows_per_stream(chunks: list[Chunk]) -> int:
        """Return a lower bound on the rows that `chunks` hold of each stream."""
        return sum(min(segment.rows for segment in chunk.segments) for chunk in chunks)
