"""Replays a gradient step as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rbi.errors import RbiError, first_line
from rbi.runtime.compilation.arguments import Leaf


class BrokenCaptureError(RbiError):
    """CUDA broke off a capture. Torch's generator and allocator then stay as if it went on."""


class CudaGraph:
    """A step that reads fixed buffers. Capturing it runs no kernel, and so changes nothing."""

    def __init__(
        self, step: Callable[..., list[Tensor]], inputs: Sequence[Tensor], device: torch.device
    ) -> None:
        self._inputs = [one.clone() for one in inputs]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            stream = torch.cuda.Stream(device)
            # Other threads go on copying batches to the GPU meanwhile.
            capture = torch.cuda.graph(
                self._graph, stream=stream, capture_error_mode="thread_local"
            )
            try:
                with capture:
                    self._outputs = step(*self._inputs)
            except RuntimeError as error:
                if torch.cuda.current_stream() != stream:  # The capture has ended in good order.
                    raise
                cause = first_line(error.__context__ or error).rstrip(".")
                raise BrokenCaptureError(
                    f"The gradient step can't be captured as a CUDA graph ({cause}). Resume the "
                    "run with learner.compile = false."
                ) from error

    def __call__(self, leaves: Sequence[Leaf]) -> list[Tensor]:
        for buffer, leaf in zip(self._inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                buffer.copy_(leaf)
            else:
                buffer.fill_(leaf)
        self._graph.replay()
        return [one.clone() for one in self._outputs]  # The next replay overwrites them.
