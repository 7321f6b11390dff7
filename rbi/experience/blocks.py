"""Large fields (frames, hidden states, long vectors) in a ring, and their copying into a batch."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import lz4.block
import numpy as np

from rbi.experience.chunk import BLOCK_ROWS, Chunk, FieldSpec
from rbi.interfaces import Array

Allocate: TypeAlias = Callable[[tuple[int, ...], str], Array]
"""A function like `np.empty`: it returns an uninitialised array of a shape and a dtype."""

_VIEW_BYTES = sys.getsizeof(memoryview(b""))


class CompressedStacks(NamedTuple):
    """Frame stacks that have been sampled but not yet decompressed.

    They keep their bytes alive, so any thread may decode them while the ring goes on changing.
    """

    spec: FieldSpec
    shape: tuple[int, ...]
    """The leading axes and the depth of the stack: [..., stack]."""
    blocks: list[memoryview]
    copies: Array
    """[blocks, 4], in bytes: a block's decompressed size, the offset to copy from, the offset to
    copy to, and the length to copy."""
    frame_index: Array | None = None
    """[T, B, stack], for stacks that overlap. Then `shape` is (1, N, 1), for N distinct frames."""
    slots: Array | None = None
    """[..., stack], where the frames lay when they were sampled, if that was in one ring."""

    def decode(self, allocate: Allocate) -> Array:
        """Decompress the stacks into an array [..., *shape, stack].

        The stack is the last axis only in the returned view. In memory each frame stays contiguous,
        so that it is written with one copy.
        """
        if self.frame_index is None:
            return np.moveaxis(self.frames(allocate), len(self.shape) - 1, -1)
        return np.moveaxis(self.frames(allocate)[0, :, 0].take(self.frame_index, axis=0), 2, -1)

    def frames(self, allocate: Allocate) -> Array:
        """Decompress the frames into a contiguous array [*self.shape, *shape]."""
        spec = self.spec
        stacks = allocate((*self.shape, *spec.shape), spec.dtype)
        out = stacks.reshape(-1).view(np.uint8).data
        last_block, rows = None, memoryview(b"")
        for block, (size, start, target, length) in self._block_copies():
            if block is not last_block:
                last_block, rows = block, memoryview(spec.decompress(block, size))
            out[target : target + length] = rows[start : start + length]
        return stacks

    def joined(self, other: "CompressedStacks") -> "CompressedStacks":
        """Concatenate these stacks [T, B, stack] and others along the batch axis."""
        (time, own, stack), others = self.shape, other.shape[1]
        stack_bytes = stack * self.spec.row_bytes
        blocks, copies = [], []
        for part, first in (self, 0), (other, own):
            line = part.shape[1] * stack_bytes  # What the part has for each of the T times.
            for block, (size, start, target, length) in part._block_copies():
                while length:  # A copy that runs on into the next time is split.
                    t, offset = divmod(target, line)
                    count = min(length, line - offset)
                    blocks.append(block)
                    moved = (t * (own + others) + first) * stack_bytes + offset
                    copies.append([size, start, moved, count])
                    start, target, length = start + count, target + count, length - count
        index = None
        if self.frame_index is not None and other.frame_index is not None:
            index = np.concatenate([self.frame_index, own + other.frame_index], axis=1)
        shape = (time, own + others, stack)
        return CompressedStacks(self.spec, shape, blocks, np.array(copies), index)

    def _block_copies(self) -> Iterator[tuple[memoryview, list[int]]]:
        return zip(self.blocks, self.copies.tolist(), strict=True)


def decoded(
    batch: Mapping[str, Array | CompressedStacks], allocate: Allocate = np.empty
) -> dict[str, Array]:
    """Return the batch with all its compressed fields decompressed."""
    return {
        name: values.decode(allocate) if isinstance(values, CompressedStacks) else values
        for name, values in batch.items()
    }


class Blocks:
    """An index from a ring's slots to the blocks of one field, which may be compressed.

    The blocks are views into their chunks' bytes. Slot `capacity`, the ring's sentinel, holds a row
    of zeros.
    """

    def __init__(self, name: str, spec: FieldSpec, capacity: int) -> None:
        self._name, self._spec = name, spec
        self._views = np.empty(capacity + 1, object)  # Each block, at the slot of its first row.
        self._rows = np.zeros(capacity + 1, np.uint8)
        self._block_slots = np.zeros(capacity + 1, np.int32)  # For each row, its block's slot.
        zeros = bytes(spec.row_bytes)
        zeros = lz4.block.compress(zeros, store_size=False) if spec.codec == "lz4" else zeros
        self._views[-1], self._rows[-1], self._block_slots[-1] = memoryview(zeros), 1, capacity
        self.bytes_per_row = _VIEW_BYTES // BLOCK_ROWS + sum(
            array.itemsize for array in (self._views, self._rows, self._block_slots)
        )

    def add(self, chunk: Chunk, slots: Array) -> None:
        """Index the blocks of a chunk whose rows were given `slots` [rows]."""
        sizes = np.array(chunk.block_rows)
        block_slots = slots[sizes.cumsum() - sizes]
        self._views[block_slots] = np.fromiter(chunk.blocks(self._name), object, len(block_slots))
        self._rows[block_slots], self._block_slots[slots] = sizes, block_slots.repeat(sizes)

    def drop(self, slots: Array) -> None:
        """Release the blocks at `slots`, so that their chunk's bytes can be freed."""
        self._views[slots] = None

    def gather(self, slots: Array) -> CompressedStacks:
        """Select the rows at `slots` [..., stack], without decompressing them."""
        if slots.ndim == 3 and len(slots) > 2 and slots.shape[2] > 1:  # Sequences of stacks.
            distinct, index = np.unique(slots, return_inverse=True)
            frames = self.gather(distinct[None, :, None])
            return frames._replace(frame_index=index.reshape(slots.shape), slots=slots)
        flat = slots.ravel()
        block_slots = self._block_slots[flat]
        # Consecutive rows of one block form a run, which takes one copy.
        is_start = np.ones(len(flat) + 1, bool)
        is_start[1:-1] = (flat[1:] != flat[:-1] + 1) | (block_slots[1:] != block_slots[:-1])
        edges = is_start.nonzero()[0]
        order = block_slots[edges[:-1]].argsort()  # Sorted by block, so each is decompressed once.
        starts, ends = edges[order], edges[order + 1]
        block_slots = block_slots[starts]
        row_in_block = (flat[starts] - block_slots) % (len(self._block_slots) - 1)
        copies = np.stack([self._rows[block_slots], row_in_block, starts, ends - starts], axis=1)
        views = self._views[block_slots].tolist()
        return CompressedStacks(
            self._spec, slots.shape, views, copies * self._spec.row_bytes, slots=slots
        )
