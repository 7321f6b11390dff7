"""The rollout buffer for algorithms that train on complete episodes, such as REINFORCE."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.ring import Ring
from rbi.experience.rollouts import FORGET_AFTER
from rbi.experience.windows import CompressedBatch, gather_rollouts

LONGEST_EPISODE = 108_000
"""The most steps that an episode may have, since an endless one would fill the memory. It is
Atari's limit of half an hour, without frame skipping."""


@dataclass
class _Stream:
    """Row indices within one stream. Rows `start` to `latest - 1` are complete episodes."""

    start: int
    open_start: int
    """The first row of the unfinished episode."""
    open_steps: int = 0
    """The steps of the unfinished episode so far."""


@dataclass
class _Source:
    """The consecutive chunks of one actor that are still needed."""

    chunks: list[Chunk] = field(default_factory=list)
    streams: dict[int, _Stream] = field(default_factory=dict)
    steps: int = 0
    next_number: int = 0
    last_batch: int = 0


class WholeEpisodes:
    """Collects on-policy steps, and releases each episode once it has ended.

    It has the same methods as `Rollouts`, but no step counts as stale: dropping the episodes that
    span an update would favour short ones.
    """

    def __init__(self, stack: int) -> None:
        self._stack = stack
        self._sources: dict[int, _Source] = {}
        self._batches = 0

    @property
    def steps(self) -> int:
        """The number of steps in complete episodes, which the next batch will hold."""
        return sum(source.steps for source in self._sources.values())

    @property
    def held(self) -> int:
        """The number of steps in the buffer, including those of unfinished episodes."""
        streams = (
            stream for source in self._sources.values() for stream in source.streams.values()
        )
        return self.steps + sum(stream.open_steps for stream in streams)

    def add(self, chunk: Chunk, is_fresh: bool) -> None:
        """Add a chunk, whatever `is_fresh` says.

        If the actor's previous chunk was lost, its buffered steps are dropped.
        """
        source = self._sources.get(chunk.source)
        if source is None or source.next_number != chunk.origin.number:
            source = self._sources[chunk.source] = _Source()
        source.chunks.append(chunk)
        source.next_number, source.last_batch = chunk.origin.number + 1, self._batches
        ends = np.cumsum([segment.rows for segment in chunk.segments])
        for segment, first in zip(chunk.segments, np.split(chunk["first"], ends[:-1]), strict=True):
            counted = 0  # Rows of this segment whose steps have been counted.
            for row in np.flatnonzero(first).tolist():
                index = segment.start + row
                if stream := source.streams.get(segment.stream):
                    source.steps += stream.open_steps + row - counted
                start = stream.start if stream else index
                source.streams[segment.stream], counted = _Stream(start, index), row + 1
            if stream := source.streams.get(segment.stream):
                stream.open_steps += segment.rows - counted
                _check_episode_length(stream.open_steps)

    def take(self, multiple: int = 1) -> CompressedBatch:
        """Remove and return the complete episodes, as a padded sequence [T, B] per environment."""
        sources = [source for source in self._sources.values() if source.steps]
        ring = Ring(sum(chunk.rows for source in sources for chunk in source.chunks))
        windows = [slots for source in sources for slots in _pop_complete_episodes(source, ring)]
        self._batches += 1
        oldest = self._batches - FORGET_AFTER
        self._sources = {key: s for key, s in self._sources.items() if s.last_batch > oldest}
        rows = np.array(list(itertools.zip_longest(*windows, fillvalue=ring.sentinel)))
        return gather_rollouts(ring, rows, self._stack, multiple)


def _check_episode_length(steps: int) -> None:
    """Raise an error if an unfinished episode has grown too long."""
    if steps > LONGEST_EPISODE:
        raise RbiError(
            f"An episode has not ended in {LONGEST_EPISODE:,} steps, and nothing is learnt from it "
            "until it does. Give the environment a time limit, or set whole_episodes=false."
        )


def _pop_complete_episodes(source: _Source, ring: Ring) -> list[list[int]]:
    """Append an actor's chunks to `ring`, and return each stream's slots of complete episodes.

    `source` keeps only the chunks that its unfinished episodes need.
    """
    windows: dict[int, list[int]] = {key: [] for key in source.streams}
    needed_from = len(source.chunks)
    for number, chunk in enumerate(source.chunks):
        slot = int(ring.append(chunk)[0][0])
        for key, start, rows in chunk.segments:
            if stream := source.streams.get(key):
                ended = range(max(start, stream.start), min(start + rows, stream.open_start))
                windows[key] += [slot + index - start for index in ended]
                if start + rows > stream.open_start:
                    needed_from = min(needed_from, number)
            slot += rows
    for stream in source.streams.values():
        stream.start = stream.open_start
    source.chunks, source.steps = source.chunks[needed_from:], 0
    return [slots for slots in windows.values() if slots]
