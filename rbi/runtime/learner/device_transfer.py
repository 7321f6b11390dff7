"""Copies batches to the learner's device and results back, without the host waiting for a GPU."""

from collections.abc import Callable, Collection

import torch

from rbi.experience.blocks import decoded
from rbi.experience.windows import CompressedBatch
from rbi.interfaces import Array, Arrays, Batch, BatchSpec, Tensors
from rbi.runtime.common.weights import to_arrays, to_tensors


class DeviceTransfer:
    """The transfer for a learner on the CPU, which copies nothing."""

    lag = 0
    """Updates after which an update's results are read."""

    def to_device(self, fields: CompressedBatch) -> Callable[[], Tensors]:
        """Decode a batch and start its copy, in any thread. The function returned waits for it."""
        tensors = to_tensors(decoded(fields))
        return lambda: tensors

    def to_host(self, results: Tensors) -> Callable[[], Arrays]:
        """Start copying results back. The function returned waits for them."""
        return lambda: to_arrays(results)

    def load(self, fields: CompressedBatch) -> Batch:
        """Decode a batch and copy it to the device."""
        return Batch.from_fields(self.to_device(fields)())


class CudaTransfer(DeviceTransfer):
    """Decodes frames straight into pinned memory, and copies them as uint8 on a separate stream.

    Torch keeps pinned blocks for reuse, and hands none out again before its copy is done.
    """

    def __init__(self, device: torch.device, lag: int, kept_on_host: Collection[str]) -> None:
        self.lag, self._kept_on_host = lag, kept_on_host
        self._device, self._copy_stream = device, torch.cuda.Stream(device)

    def to_device(self, fields: CompressedBatch) -> Callable[[], Tensors]:
        pinned: dict[int, torch.Tensor] = {}

        def allocate(shape: tuple[int, ...], dtype: str) -> Array:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
            pinned[tensor.data_ptr()] = tensor
            return tensor.numpy()

        def upload(values: torch.Tensor) -> torch.Tensor:
            # The allocator has to see its own tensor copied, to know when the block is free.
            block = pinned.get(values.data_ptr())
            if block is None:
                return values.pin_memory().to(self._device, non_blocking=True)
            values = block.as_strided(values.shape, values.stride())
            return values.to(self._device, non_blocking=True)

        with torch.cuda.stream(self._copy_stream):
            host = to_tensors(decoded(fields, allocate))
            tensors = {k: v if k in self._kept_on_host else upload(v) for k, v in host.items()}
            copied = self._copy_stream.record_event()

        def wait() -> Tensors:
            compute_stream = torch.cuda.current_stream(self._device)
            compute_stream.wait_event(copied)
            for tensor in tensors.values():
                if tensor.is_cuda:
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


def make_transfer(device: torch.device, batch_spec: BatchSpec) -> DeviceTransfer:
    """Return the transfer for this device and this kind of batch."""
    if device.type != "cuda":
        return DeviceTransfer()
    if batch_spec.on_policy:  # The actors wait for each update anyway.
        return CudaTransfer(device, lag=0, kept_on_host=())
    # The host splits an LSTM's sequences at `first`.
    return CudaTransfer(device, lag=2, kept_on_host=("first",))
