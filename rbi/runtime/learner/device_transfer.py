"""Batches to the learner's device, and results back, without the host waiting for a GPU."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

import torch

from rbi.experience.blocks import decoded
from rbi.experience.windows import Gathered
from rbi.interfaces import Array, Arrays, BatchSpec, Tensors
from rbi.runtime.common.weights import to_arrays, to_tensors


class PendingBatch(NamedTuple):
    """A batch on its way."""

    tensors: Tensors
    copied: "torch.cuda.Event | None" = None


class DeviceTransfer(Protocol):
    lag: int
    """Updates by which results are best left behind."""

    def send(self, batch: Gathered) -> PendingBatch:
        """Decode a batch and start its copy. Any thread may call this."""

    def receive(self, pending: PendingBatch) -> Tensors:
        """The batch, for the operations that follow."""

    def fetch(self, results: Tensors) -> Callable[[], Arrays]:
        """Start copying results back. The function that is returned waits for them."""


def make_transfer(device: torch.device, batch_spec: BatchSpec) -> DeviceTransfer:
    if device.type != "cuda":
        return HostTransfer()
    # The host cuts an LSTM's windows at `first`. Fresh batches are shuffled on the device.
    return CudaTransfer(device, stays=() if batch_spec.on_policy else ("first",))


class HostTransfer:
    lag = 0

    def send(self, batch: Gathered) -> PendingBatch:
        return PendingBatch(to_tensors(decoded(batch)))

    def receive(self, pending: PendingBatch) -> Tensors:
        return pending.tensors

    def fetch(self, results: Tensors) -> Callable[[], Arrays]:
        return lambda: to_arrays(results)


class CudaTransfer:
    """Frames are decoded straight into pinned memory, and cross as uint8 on a stream of their own.

    Torch keeps pinned blocks for reuse, and hands none out again before its copy is done.
    """

    lag = 2

    def __init__(self, device: torch.device, stays: Collection[str]) -> None:
        self._device, self._copies, self._stays = device, torch.cuda.Stream(device), stays

    def send(self, batch: Gathered) -> PendingBatch:
        pinned: dict[int, torch.Tensor] = {}

        def allocate(shape: tuple[int, ...], dtype: str) -> Array:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
            pinned[tensor.data_ptr()] = tensor
            return tensor.numpy()

        def upload(values: torch.Tensor) -> torch.Tensor:
            # The allocator has to see its own tensor copied, to know when the block is free.
            own = pinned.get(values.data_ptr())
            values = (
                values.pin_memory()
                if own is None
                else own.as_strided(values.shape, values.stride())
            )
            return values.to(self._device, non_blocking=True)

        with torch.cuda.stream(self._copies):
            host = to_tensors(decoded(batch, allocate))
            tensors = {name: v if name in self._stays else upload(v) for name, v in host.items()}
            return PendingBatch(tensors, self._copies.record_event())

    def receive(self, pending: PendingBatch) -> Tensors:
        compute = torch.cuda.current_stream(self._device)
        assert pending.copied is not None
        compute.wait_event(pending.copied)
        for tensor in pending.tensors.values():
            if tensor.is_cuda:
                tensor.record_stream(compute)
        return pending.tensors

    def fetch(self, results: Tensors) -> Callable[[], Arrays]:
        host = {name: values.to("cpu", non_blocking=True) for name, values in results.items()}
        copied = torch.cuda.current_stream(self._device).record_event()

        def wait() -> Arrays:
            copied.synchronize()
            return to_arrays(host)

        return wait
