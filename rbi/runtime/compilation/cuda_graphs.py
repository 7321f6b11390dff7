"""Replays a gradient step as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rbi.runtime.compilation.arguments import Leaf


class CudaGraph:
    """A step that reads fixed buffers. Capturing it runs no kernel, and so changes nothing."""

    def __init__(
        self, step: Callable[..., list[Tensor]], inputs: Sequence[Tensor], device: torch.device
    ) -> None:
        self._inputs = [one.clone() for one in inputs]
        self._graph = torch.cuda.CUDAGraph()
        # Other threads go on copying batches to the GPU meanwhile.
        with torch.cuda.device(device):
            stream = torch.cuda.Stream(device)
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = step(*self._inputs)

    def __call__(self, leaves: Sequence[Leaf]) -> list[Tensor]:
        for buffer, leaf in zip(self._inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                buffer.copy_(leaf)
            else:
                buffer.fill_(leaf)
        self._graph.replay()
        return [one.clone() for one in self._outputs]  # The next replay overwrites them.
