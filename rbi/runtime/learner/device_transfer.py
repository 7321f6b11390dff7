"""Copies batches to the learner's device and results back, without the host waiting for a GPU."""

from collections.abc import Callable, Mapping
from typing import TypeAlias, cast

import torch
from torch import Tensor

from rbi.experience.blocks import CompressedStacks, decoded
from rbi.experience.ring import Ring
from rbi.experience.windows import CompressedBatch
from rbi.interfaces import Array, Arrays, Batch, BatchSpec, Tensors
from rbi.runtime.common.weights import to_arrays, to_tensors
from rbi.runtime.learner.device_frames import DeviceFrames, allocate_frames

Fields: TypeAlias = Mapping[str, Array | CompressedStacks | Tensor]
"""A batch on its way to the device. Its tensors are those that `with_frames` has put there."""


class DeviceTransfer:
    """The transfer for a learner on the CPU, which copies nothing."""

    lag = 0
    """Updates after which an update's results are read."""

    def with_frames(self, fields: CompressedBatch, ring: Ring) -> Fields:
        """Gather the frames of a batch just sampled from `ring`, if the device has them already."""
        return fields

    def to_device(self, fields: Fields) -> Callable[[], Tensors]:
        """Decode a batch and start its copy, in any thread. The function returned waits for it."""
        tensors = to_tensors(decoded(cast(CompressedBatch, fields)))
        return lambda: tensors

    def to_host(self, results: Tensors) -> Callable[[], Arrays]:
        """Start copying results back. The function returned waits for them."""
        return lambda: to_arrays(results)

    def load(self, fields: Fields) -> Batch:
        """Decode a batch and copy it to the device."""
        return Batch.from_fields(self.to_device(fields)())


class CudaTransfer(DeviceTransfer):
    """Keeps a replay buffer's frames on the GPU, or else decodes them straight into pinned memory.

    Other threads copy them as uint8, on a separate stream. Torch keeps pinned blocks for reuse, and
    hands none out again before its copy is done.
    """

    def __init__(self, device: torch.device, lag: int, keeps_frames: bool) -> None:
        self.lag, self._keeps_frames = lag, keeps_frames
        self._device, self._copy_stream = device, torch.cuda.Stream(device)
        self._frames: dict[str, DeviceFrames | None] = {}

    def with_frames(self, fields: CompressedBatch, ring: Ring) -> Fields:
        gathered = {
            name: frames.stacks(values.slots)
            for name, values in fields.items()
            if isinstance(values, CompressedStacks)
            and values.slots is not None
            and (frames := self._frames_of(name, ring))
        }
        return {**fields, **gathered}

    def load(self, fields: Fields) -> Batch:
        return Batch.from_fields({name: self._upload(values) for name, values in fields.items()})

    def to_device(self, fields: Fields) -> Callable[[], Tensors]:
        with torch.cuda.stream(self._copy_stream):
            tensors = {name: self._upload(values) for name, values in fields.items()}
            copied = self._copy_stream.record_event()

        def wait() -> Tensors:
            compute_stream = torch.cuda.current_stream(self._device)
            compute_stream.wait_event(copied)
            for tensor in tensors.values():
                tensor.record_stream(compute_stream)
            return tensors

        return wait

    def to_host(self, results: Tensors) -> Callable[[], Arrays]:
        host = {name: values.to("cpu", non_blocking=True) for name, values in results.items()}
        copied = torch.cuda.current_stream(self._device).record_event()

        def wait() -> Arrays:
            copied.synchronize()
            return to_arrays(host)

        return wait

    def _frames_of(self, name: str, ring: Ring) -> DeviceFrames | None:
        if self._keeps_frames and name not in self._frames:
            zeros = allocate_frames(ring.specs[name], ring.capacity, self._device)
            self._frames[name] = (
                None if zeros is None else DeviceFrames(name, ring, zeros, self._upload)
            )
        return self._frames.get(name)

    def _upload(self, values: Array | CompressedStacks | Tensor) -> Tensor:
        if isinstance(values, Tensor):
            return values
        if not isinstance(values, CompressedStacks):
            return torch.from_numpy(values).pin_memory().to(self._device, non_blocking=True)
        shape, dtype = (*values.shape, *values.spec.shape), getattr(torch, values.spec.dtype)
        pinned = torch.empty(shape, dtype=dtype, pin_memory=True)
        values.frames(lambda *_: pinned.numpy())
        frames = pinned.to(self._device, non_blocking=True)
        if values.frame_index is None:
            return frames.movedim(len(values.shape) - 1, -1)
        # Each frame of a sequence crosses once, and the GPU stacks them.
        return frames[0, :, 0][self._upload(values.frame_index)].movedim(2, -1)


def make_transfer(
    device: torch.device, batch_spec: BatchSpec, keeps_frames: bool
) -> DeviceTransfer:
    """Return the transfer for this device and kind of batch, given learner.frames_on_gpu."""
    if device.type != "cuda":
        return DeviceTransfer()
    # On-policy actors wait for each update anyway.
    return CudaTransfer(device, 0 if batch_spec.on_policy else 2, keeps_frames)
