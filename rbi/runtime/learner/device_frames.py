"""An uncompressed copy of a replay buffer's frames on a GPU, from which batches are gathered there.

Decompressing a batch on the CPU takes several times as long as a GPU needs to train on it. With
this copy, each frame is decompressed and uploaded once, however often it is sampled.
"""

import itertools
import logging
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from rbi.experience.chunk import Chunk, FieldSpec
from rbi.experience.ring import Ring
from rbi.interfaces import Array
from rbi.text import in_bytes

_SHARE_OF_FREE_MEMORY = 0.5
"""The rest is for the activations, and for other runs."""
_log = logging.getLogger(__name__)


class DeviceFrames:
    """One compressed field of a ring. It is used in one thread, whose stream orders its work."""

    def __init__(
        self, name: str, ring: Ring, frames: Tensor, upload: Callable[[Array], Tensor]
    ) -> None:
        """`frames` are zeros [capacity + 1, *shape], with a row for each of the ring's slots."""
        self._name, self._ring, self._frames, self._upload = name, ring, frames, upload
        self._next_chunk = 0

    def stacks(self, slots: Array) -> Tensor:
        """Return the frames that are now at `slots` [..., stack], as [..., *shape, stack]."""
        self._copy_new_chunks()
        frames = self._frames.index_select(0, self._upload(slots.ravel()))
        return frames.unflatten(0, slots.shape).movedim(slots.ndim - 1, -1)

    def _copy_new_chunks(self) -> None:
        ring, first = self._ring, self._next_chunk
        for stored in itertools.takewhile(lambda one: one.number >= first, reversed(ring.chunks)):
            rows = Chunk(stored.data)[self._name]
            self._frames.index_copy_(0, self._upload(ring.slots_of(stored)), self._upload(rows))
        self._next_chunk = ring.next_chunk


def allocate_frames(spec: FieldSpec, capacity: int, device: torch.device) -> Tensor | None:
    """Return the zeros for `DeviceFrames`, or None if the GPU has too little memory for them."""
    shape, dtype = (capacity + 1, *spec.shape), getattr(torch, spec.dtype)
    needed, (free, _) = shape[0] * spec.row_bytes, torch.cuda.mem_get_info(device)
    if needed <= _SHARE_OF_FREE_MEMORY * free:
        with suppress(torch.OutOfMemoryError):  # Another run may have just taken the memory.
            return torch.zeros(shape, dtype=dtype, device=device)
    _log.warning(
        "The replay buffer's frames need %s, which is over half of the GPU's free %s. So the CPU "
        "decompresses every batch, which is slower. Lower replay.capacity to avoid that.",
        *map(in_bytes, (needed, free)),
    )
    return None
