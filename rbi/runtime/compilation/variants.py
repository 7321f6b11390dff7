"""A gradient step for one structure of its arguments, on its way from eager to compiled."""

import logging
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rbi.networks.capture import cannot_capture, capturing
from rbi.runtime.compilation.arguments import Leaf, flatten, unflatten
from rbi.runtime.compilation.builds import Build, BuildError, require_compiler
from rbi.runtime.compilation.check import agrees
from rbi.runtime.compilation.cuda_graphs import BrokenCaptureError, CudaGraph
from rbi.runtime.compilation.library import Library
from rbi.runtime.compilation.obstacles import watching
from rbi.runtime.compilation.tracing import Graph, trace

_log = logging.getLogger(__name__)


class Variant:
    """Each of `watch`, `record` and `run` makes one real step, and returns the step's result.

    Their `leaves` are those of the arguments. Whatever stands in the way is left in `obstacles`.
    """

    def __init__(self, step: Callable[..., Any], structure: Hashable, device: torch.device) -> None:
        self._step, self._structure, self._device = step, structure, device
        self._compiled: Callable[[Sequence[Leaf]], list[Tensor]] | None = None
        self._results: list[Any] = []  # That of the call being captured, once it has returned.
        self._result_structure: Hashable = None
        self._outputs = 0
        self._graph: Graph | None = None
        self._unchecked: Library | None = None
        self.calls = self.operations = 0
        self.obstacles: list[str] = []
        self.build: Build | None = None

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def run(self, leaves: Sequence[Leaf]) -> Any:
        if self._compiled:
            return unflatten(self._result_structure, iter(self._compiled(leaves)))
        args, kwargs = unflatten(self._structure, iter(leaves))
        return self._step(*args, **kwargs)

    def watch(self, leaves: Sequence[Leaf], scheduled: Collection[str]) -> Any:
        """Look for obstacles, and count the `operations`."""
        with self._capture(leaves) as inputs:
            if self._device.type == "cpu":
                require_compiler()
            versions = [one._version for one in inputs]
            with watching(self._device, scheduled) as operations:
                self._flat_step(*inputs)
            self.operations = operations.count
            if versions != [one._version for one in inputs]:
                cannot_capture("it changes its arguments")
        return self._results.pop() if self._results else self.run(leaves)

    def record(self, leaves: Sequence[Leaf]) -> Any:
        """On a GPU, capture a CUDA graph. On a CPU, trace the step and prepare its `build`."""
        with self._capture(leaves) as inputs:
            if self._device.type == "cpu":
                self._graph = graph = trace(self._flat_step, inputs)
                self.build = Build(graph.code, [*inputs, *graph.state])
            else:
                try:
                    self._compiled = CudaGraph(self._flat_step, inputs, self._device)
                finally:
                    self._results.clear()  # A capture computes nothing.
        return self._results.pop() if self._results else self.run(leaves)

    def load(self) -> None:
        """Load the finished `build`, which is run once it has passed `check`."""
        assert self.build
        self._unchecked = Library(self.build.path, self._outputs)
        _log.debug("A compiled gradient step was loaded from %s.", self.build.path)

    def check(self, leaves: Sequence[Leaf]) -> bool:
        """Try a newly loaded build on these arguments, and return False if it proves wrong."""
        library, graph, self._unchecked = self._unchecked, self._graph, None
        if library is None or graph is None:
            return True
        arguments = [self._tensor(leaf) for leaf in leaves]
        if agrees(graph, lambda state: library(arguments + state), arguments):
            self._compiled = lambda leaves: library([*map(self._tensor, leaves), *graph.state])
        return self.is_compiled

    @contextmanager
    def _capture(self, leaves: Sequence[Leaf]) -> Iterator[list[Tensor]]:
        """Yield the leaves as distinct tensors, and turn an error in the block into an obstacle."""
        inputs = [self._tensor(leaf) for leaf in leaves]
        with capturing() as self.obstacles:
            try:
                yield [one.detach() for one in inputs]
            except BrokenCaptureError:
                raise
            except BuildError as error:
                cannot_capture(str(error))
            except Exception as error:  # If it is the step's own, the eager call raises it again.
                _log.debug("A gradient step could not be recorded.", exc_info=True)
                cannot_capture(f"recording it failed ({type(error).__name__}: {error})")

    def _flat_step(self, *inputs: Tensor) -> list[Tensor]:
        args, kwargs = unflatten(self._structure, iter(inputs))
        self._results.append(result := self._step(*args, **kwargs))
        outputs: list[Any] = []
        self._result_structure, self._outputs = flatten(result, outputs), len(outputs)
        if not all(isinstance(one, Tensor) for one in outputs):
            cannot_capture("it returns a float, and not a tensor")
        return outputs

    def _tensor(self, leaf: Leaf) -> Tensor:
        return leaf if isinstance(leaf, Tensor) else torch.full((), leaf, device=self._device)
