"""Fresh experience that is handed over only once its episode has ended."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.ring import Ring
from rbi.experience.rollouts import FORGET_AFTER
from rbi.experience.windows import Gathered, gather_seen, gather_steps

LONGEST_EPISODE = 108_000
"""Atari's half hour, frame by frame. An endless episode would fill the memory."""


@dataclass
class _Stream:
    """Indices of rows: those from `start` to before `latest` are whole episodes."""

    start: int
    latest: int
    """Where the episode under way began."""
    open_steps: int = 0


@dataclass
class _Source:
    """One actor's chunks, without a gap between them."""

    chunks: list[Chunk] = field(default_factory=list)
    streams: dict[int, _Stream] = field(default_factory=dict)
    steps: int = 0
    next_number: int = 0
    last_batch: int = 0


class WholeEpisodes:
    """No step counts as stale: dropping episodes that span an update would favour short ones."""

    def __init__(self, stack: int) -> None:
        self._stack = stack
        self._sources: dict[int, _Source] = {}
        self._batches = 0

    @property
    def steps(self) -> int:
        """Those of ended episodes, which wait for the next batch."""
        return sum(source.steps for source in self._sources.values())

    @property
    def held(self) -> int:
        streams = (one for source in self._sources.values() for one in source.streams.values())
        return self.steps + sum(stream.open_steps for stream in streams)

    def add(self, chunk: Chunk, is_fresh: bool) -> None:
        source = self._sources.get(chunk.source)
        if source is None or source.next_number != chunk.origin.number:
            source = self._sources[chunk.source] = _Source()
        source.chunks.append(chunk)
        source.next_number, source.last_batch = chunk.origin.number + 1, self._batches
        ends = np.cumsum([segment.rows for segment in chunk.segments])
        for segment, first in zip(chunk.segments, np.split(chunk["first"], ends[:-1]), strict=True):
            done = 0  # Rows of this segment that are accounted for.
            for row in np.flatnonzero(first).tolist():
                index = segment.start + row
                if stream := source.streams.get(segment.stream):
                    source.steps += stream.open_steps + row - done
                start = stream.start if stream else index
                source.streams[segment.stream], done = _Stream(start, index), row + 1
            if stream := source.streams.get(segment.stream):
                stream.open_steps += segment.rows - done
                _require_an_end(stream.open_steps)

    def take(self) -> Gathered:
        """The ended episodes, as an unrolled window for each environment that has any."""
        sources = [source for source in self._sources.values() if source.steps]
        ring = Ring(sum(chunk.rows for source in sources for chunk in source.chunks))
        windows = [batch_spec for source in sources for batch_spec in _hand_over(source, ring)]
        self._batches += 1
        oldest = self._batches - FORGET_AFTER
        self._sources = {key: one for key, one in self._sources.items() if one.last_batch > oldest}
        rows = np.array(list(itertools.zip_longest(*windows, fillvalue=ring.sentinel)))
        return {**gather_steps(ring.columns, rows), **gather_seen(ring, rows, self._stack)}


def _require_an_end(steps: int) -> None:
    if steps > LONGEST_EPISODE:
        raise RbiError(
            f"An episode has not ended in {LONGEST_EPISODE:,} steps, and nothing is learnt from it "
            "until it does. Give the environment a time limit, or --set whole_episodes=false."
        )


def _hand_over(source: _Source, ring: Ring) -> list[list[int]]:
    """Put its chunks in the ring, and return the slots of each stream's ended episodes."""
    windows: dict[int, list[int]] = {key: [] for key in source.streams}
    needed_from = len(source.chunks)
    for number, chunk in enumerate(source.chunks):
        slot = int(ring.append(chunk)[0][0])
        for key, start, rows in chunk.segments:
            if stream := source.streams.get(key):
                ended = range(max(start, stream.start), min(start + rows, stream.latest))
                windows[key] += [slot + index - start for index in ended]
                if start + rows > stream.latest:
                    needed_from = min(needed_from, number)
            slot += rows
    for stream in source.streams.values():
        stream.start = stream.latest
    source.chunks, source.steps = source.chunks[needed_from:], 0
    return [slots for slots in windows.values() if slots]
