"""The circular storage under the replay buffer: rows of the newest chunks, linked into streams."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from rbi.errors import DamagedError, RbiError
from rbi.experience.blocks import Blocks, CompressedStacks, decoded
from rbi.experience.chunk import LARGE_ROW_BYTES, Chunk, FieldSpec
from rbi.experience.fields import is_observation
from rbi.interfaces import Array
from rbi.text import in_bytes


class StoredChunk(NamedTuple):
    """A chunk in the ring. Rows and chunks are numbered in their order of arrival."""

    number: int
    first_row: int
    rows: int
    steps: int
    data: bytes
    streams: Array


class Ring:
    """A circular buffer of rows, each linked to the previous and the next row of its stream.

    A *slot* is a row's position in the buffer. Small fields are copied into `columns`, which are
    indexed by slot. Large observations stay in their chunk's own bytes, and frames compressed.

    One extra slot, `sentinel`, stands for every missing row. It is all zeros, starts an episode and
    links to itself, so that following links and gathering need no special case.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = self.sentinel = capacity
        self.chunks: deque[StoredChunk] = deque()
        self.next_row = self.next_chunk = self.steps = 0
        self.columns: dict[str, Array] = {}
        self.specs: dict[str, FieldSpec] = {}
        self.previous = np.zeros(capacity + 1, np.int32)
        """For each slot, the slot of the row before it in its stream, or `sentinel`."""
        self.following = np.zeros(capacity + 1, np.int32)
        """For each slot, the slot of the row after it in its stream, or `sentinel`."""
        self.previous[self.sentinel] = self.following[self.sentinel] = self.sentinel
        self._blocks: dict[str, Blocks] = {}
        # For each stream: the arrival number of its last row, and the index expected next.
        self._tails: dict[int, tuple[int, int]] = {}
        self.chunk_bytes = 0

    @property
    def oldest_row(self) -> int:
        """The arrival number of the oldest row that is still stored."""
        return self.chunks[0].first_row if self.chunks else self.next_row

    @property
    def rows(self) -> int:
        """The number of rows stored."""
        return self.next_row - self.oldest_row

    @property
    def nbytes(self) -> int:
        """The memory in use: the chunks' bytes, and the filled part of the arrays."""
        arrays = [*self.columns.values(), self.previous, self.following]
        bytes_per_row = sum(array.strides[0] for array in arrays)
        bytes_per_row += sum(blocks.bytes_per_row for blocks in self._blocks.values())
        return self.chunk_bytes + self.rows * bytes_per_row

    def slots_of(self, stored: StoredChunk) -> Array:
        """Return the slots [rows] that a stored chunk occupies."""
        return np.arange(stored.first_row, stored.first_row + stored.rows) % self.capacity

    def row_numbers(self, slots: Array) -> Array:
        """Return the arrival numbers of the rows at `slots`.

        Unlike slots, they are never reused.
        """
        return self.oldest_row + (slots.astype(np.int64) - self.oldest_row) % self.capacity

    def require_same_fields(self, chunk: Chunk) -> None:
        """Raise DamagedError if a chunk's fields differ from those already stored."""
        if self.specs and chunk.specs != self.specs:
            raise DamagedError("its fields differ from those of the chunks before it")

    def append(self, chunk: Chunk) -> tuple[Array, Array]:
        """Store a chunk and link its rows to their streams. The caller must have made room.

        Returns:
            The chunk's slots, and the last slot before the gap in each stream that lost rows.
        """
        if not self.specs:
            self._allocate(chunk)
        streams = np.array([segment.stream for segment in chunk.segments])
        stored = StoredChunk(
            self.next_chunk, self.next_row, chunk.rows, chunk.steps, chunk.data, streams
        )
        slots = self.slots_of(stored)
        for name, column in self.columns.items():
            column[slots] = chunk[name]
        for blocks in self._blocks.values():
            blocks.add(chunk, slots)
        before_gaps = self._link(chunk, slots)
        self.chunks.append(stored)
        self.next_chunk += 1
        self.next_row += chunk.rows
        self.steps += chunk.steps
        self.chunk_bytes += len(chunk.data)
        return slots, before_gaps

    def evict(self) -> tuple[Array, Array]:
        """Drop the oldest chunk.

        Returns:
            Its slots, and the slots of the remaining rows that lost their predecessor.
        """
        stored = self.chunks.popleft()
        slots = self.slots_of(stored)
        successors = self.following[slots]
        is_outside = (successors - slots[0]) % self.capacity >= stored.rows
        orphans = successors[is_outside & (successors != self.sentinel)]
        self.previous[orphans] = self.sentinel
        for blocks in self._blocks.values():
            blocks.drop(slots)
        for stream in stored.streams.tolist():
            if self._tails.get(stream, (math.inf,))[0] < stored.first_row + stored.rows:
                del self._tails[stream]
        self.steps -= stored.steps
        self.chunk_bytes -= len(stored.data)
        return slots, orphans

    def walk(self, links: Array, slots: Array, count: int) -> Array:
        """Follow `links` (`previous` or `following`) `count` times from `slots` [B].

        Returns:
            The slots visited, [count + 1, B], starting with `slots`.
        """
        path = np.empty((count + 1, len(slots)), np.int64)
        path[0] = slots
        for i in range(count):
            path[i + 1] = links[path[i]]
        return path

    def walk_to_end(self, slots: Array) -> Array:
        """Return `slots` [B] and the rest of their streams, as [T, B], padded with `sentinel`."""
        path = [slots]
        while ((following := self.following[path[-1]]) != self.sentinel).any():
            path.append(following)
        return np.stack(path).astype(np.int64)

    def forget_streams(self) -> None:
        """End all streams, so that no later chunk is linked to the rows stored so far."""
        self._tails = {}

    def at(self, name: str, slots: Array) -> Array:
        """Return a field at `slots` [...], decompressed, as [..., *shape]."""
        if name in self.columns:
            return self.columns[name][slots]
        return decoded({name: self.stacked(name, slots, 1)})[name][..., 0]

    def stacked(self, name: str, slots: Array, stack: int) -> Array | CompressedStacks:
        """Return the frame stacks [..., *shape, stack] that end at `slots` [...], oldest first.

        At the start of an episode, its first frame is repeated to fill the stack. A compressed
        field is returned undecoded.
        """
        history = np.empty((*slots.shape, stack), np.int64)
        history[..., -1] = slots
        for depth in reversed(range(stack - 1)):
            slots = np.where(self.columns["first"][slots], slots, self.previous[slots])
            history[..., depth] = slots
        if name in self.columns:
            return np.moveaxis(self.columns[name][history], slots.ndim, -1)
        stacks = self._blocks[name].gather(history)
        return stacks.decode(np.empty) if stacks.spec.codec == "raw" else stacks

    def _allocate(self, chunk: Chunk) -> None:
        """Allocate the columns, with the fields of the first chunk."""
        self.specs = chunk.specs
        for name, spec in chunk.specs.items():
            if spec.codec == "lz4" or (is_observation(name) and spec.row_bytes >= LARGE_ROW_BYTES):
                self._blocks[name] = Blocks(name, spec, self.capacity)
                continue
            try:
                self.columns[name] = np.zeros((self.capacity + 1, *spec.shape), spec.dtype)
            except MemoryError as error:
                raise RbiError(
                    f"The replay buffer's field {name!r} needs "
                    f"{in_bytes(self.capacity * spec.row_bytes)}, which does not fit the memory. "
                    "Lower replay.capacity."
                ) from error
        self.columns["first"][self.sentinel] = True

    def _link(self, chunk: Chunk, slots: Array) -> Array:
        """Link a new chunk's rows into their streams, and return the last slots before gaps."""
        self.previous[slots[1:]], self.following[slots[:-1]] = slots[:-1], slots[1:]
        firsts, lasts, joins, before_gaps = [], [], [], []
        row, capacity = self.next_row, self.capacity
        for stream, start, rows in chunk.segments:
            firsts.append(row % capacity)
            if stream in self._tails:
                last_row, expected_start = self._tails[stream]
                if start == expected_start:
                    joins.append((last_row % capacity, row % capacity))
                else:
                    before_gaps.append(last_row % capacity)
            row += rows
            lasts.append((row - 1) % capacity)
            self._tails[stream] = (row - 1, start + rows)
        self.previous[firsts] = self.following[lasts] = self.sentinel
        if joins:
            tails, heads = np.array(joins).T
            self.previous[heads], self.following[tails] = tails, heads
        return np.array(before_gaps, np.int64)
