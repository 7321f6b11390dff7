"""The rows of the newest chunks, joined into streams."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from rbi.errors import DamagedError
from rbi.experience.blocks import Blocks, PackedStacks, decoded
from rbi.experience.chunk import Chunk, FieldSpec
from rbi.interfaces import Array


class StoredChunk(NamedTuple):
    """A chunk in the ring. Rows and chunks are numbered in order of arrival."""

    number: int
    first_row: int
    rows: int
    steps: int
    data: bytes
    streams: Array


class Ring:
    """Rows in a circular buffer of slots, each linked to its neighbours in its stream.

    Small fields are copied into columns. Frames stay compressed in the chunk's own bytes. One
    extra slot, `sentinel`, stands for every missing row: it is all zeros, starts an episode and
    links to itself, so that walking and gathering need no special case.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = self.sentinel = capacity
        self.chunks: deque[StoredChunk] = deque()
        self.next_row = self.next_chunk = self.steps = 0
        self.columns: dict[str, Array] = {}
        self.specs: dict[str, FieldSpec] = {}
        self.previous = np.zeros(capacity + 1, np.int32)
        self.following = np.zeros(capacity + 1, np.int32)
        self.previous[self.sentinel] = self.following[self.sentinel] = self.sentinel
        self._blocks: dict[str, Blocks] = {}
        self._tails: dict[int, tuple[int, int]] = {}  # Stream: its last row, its next index.
        self.chunk_bytes = 0

    @property
    def oldest_row(self) -> int:
        return self.chunks[0].first_row if self.chunks else self.next_row

    @property
    def rows(self) -> int:
        return self.next_row - self.oldest_row

    @property
    def nbytes(self) -> int:
        """The chunks' bytes, and the share of the arrays that their rows take up."""
        arrays = [*self.columns.values(), self.previous, self.following]
        each = sum(array.strides[0] for array in arrays)
        each += sum(blocks.bytes_per_row for blocks in self._blocks.values())
        return self.chunk_bytes + self.rows * each

    def slots_of(self, held: StoredChunk) -> Array:
        return np.arange(held.first_row, held.first_row + held.rows) % self.capacity

    def row_numbers(self, slots: Array) -> Array:
        """Numbers that, unlike slots, are never used again."""
        return self.oldest_row + (slots.astype(np.int64) - self.oldest_row) % self.capacity

    def require_same_fields(self, chunk: Chunk) -> None:
        if self.specs and chunk.specs != self.specs:
            raise DamagedError("its fields differ from those of the chunks before it")

    def append(self, chunk: Chunk) -> tuple[Array, Array]:
        """Take in a chunk for which there is room.

        Returns:
            Its slots, and the last slots of those streams in which it follows a gap.
        """
        if not self.specs:
            self._allocate(chunk)
        streams = np.array([segment.stream for segment in chunk.segments])
        held = StoredChunk(
            self.next_chunk, self.next_row, chunk.rows, chunk.steps, chunk.data, streams
        )
        slots = self.slots_of(held)
        for name, column in self.columns.items():
            column[slots] = chunk[name]
        for blocks in self._blocks.values():
            blocks.add(chunk, slots)
        broken_off = self._link(chunk, slots)
        self.chunks.append(held)
        self.next_chunk += 1
        self.next_row += chunk.rows
        self.steps += chunk.steps
        self.chunk_bytes += len(chunk.data)
        return slots, broken_off

    def evict(self) -> tuple[Array, Array]:
        """Drop the oldest chunk. Returns its slots, and the slots that lost their predecessor."""
        held = self.chunks.popleft()
        slots = self.slots_of(held)
        successors = self.following[slots]
        is_outside = (successors - slots[0]) % self.capacity >= held.rows
        orphans = successors[is_outside & (successors != self.sentinel)]
        self.previous[orphans] = self.sentinel
        for blocks in self._blocks.values():
            blocks.drop(slots)
        for stream in held.streams.tolist():
            if self._tails.get(stream, (math.inf,))[0] < held.first_row + held.rows:
                del self._tails[stream]
        self.steps -= held.steps
        self.chunk_bytes -= len(held.data)
        return slots, orphans

    def walk(self, links: Array, slots: Array, count: int) -> Array:
        """`slots` [B] and the `count` slots that `links` lead to from there, as [count + 1, B]."""
        path = np.empty((count + 1, len(slots)), np.int64)
        path[0] = slots
        for i in range(count):
            path[i + 1] = links[path[i]]
        return path

    def walk_to_end(self, slots: Array) -> Array:
        """`slots` [B] and all that follow them, as [T, B], padded with `sentinel`."""
        path = [slots]
        while ((following := self.following[path[-1]]) != self.sentinel).any():
            path.append(following)
        return np.stack(path).astype(np.int64)

    def forget_streams(self) -> None:
        """Let no further chunk continue the streams so far."""
        self._tails = {}

    def at(self, name: str, slots: Array) -> Array:
        """A field at `slots` [...], as [..., *shape]."""
        return decoded({name: self.stacked(name, slots, 1)})[name][..., 0]

    def stacked(self, name: str, slots: Array, stack: int) -> Array | PackedStacks:
        """A field at `slots` [...] and the rows before, as [..., *shape, stack], oldest first.

        An episode's first row is repeated in place of the rows that would precede it.
        """
        history = np.empty((*slots.shape, stack), np.int64)
        history[..., -1] = slots
        for depth in reversed(range(stack - 1)):
            slots = np.where(self.columns["first"][slots], slots, self.previous[slots])
            history[..., depth] = slots
        if name in self._blocks:
            return self._blocks[name].gather(history)
        return np.moveaxis(self.columns[name][history], slots.ndim, -1)

    def _allocate(self, chunk: Chunk) -> None:
        self.specs = chunk.specs
        for name, spec in chunk.specs.items():
            if spec.codec == "raw":
                self.columns[name] = np.zeros((self.capacity + 1, *spec.shape), spec.dtype)
            else:
                self._blocks[name] = Blocks(name, spec, self.capacity)
        self.columns["first"][self.sentinel] = True

    def _link(self, chunk: Chunk, slots: Array) -> Array:
        self.previous[slots[1:]], self.following[slots[:-1]] = slots[:-1], slots[1:]
        firsts, lasts, joins, broken_off = [], [], [], []
        row, capacity = self.next_row, self.capacity
        for stream, start, rows in chunk.segments:
            firsts.append(row % capacity)
            if tail := self._tails.get(stream):
                if start == tail[1]:
                    joins.append((tail[0] % capacity, row % capacity))
                else:
                    broken_off.append(tail[0] % capacity)
            row += rows
            lasts.append((row - 1) % capacity)
            self._tails[stream] = (row - 1, start + rows)
        self.previous[firsts] = self.following[lasts] = self.sentinel
        if joins:
            tails, heads = np.array(joins).T
            self.previous[heads], self.following[tails] = tails, heads
        return np.array(broken_off, np.int64)
