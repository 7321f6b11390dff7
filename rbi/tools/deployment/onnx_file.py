"""Writes a `PolicyModule` as one ONNX file."""

import importlib.util
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from rbi.errors import RbiError, first_line
from rbi.store.files import write_whole
from rbi.tools.deployment.module import PolicyModule


class _ByPosition(nn.Module):
    """A `PolicyModule` with the flat arguments and results that ONNX has."""

    def __init__(self, module: PolicyModule, names: Sequence[str]) -> None:
        super().__init__()
        self.policy, self._names = module, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.policy(dict(zip(self._names, inputs, strict=True)))
        return tuple(values.clone() for values in outputs.values())  # Two may be one tensor.


def _stable_argsort(
    values: Tensor, *, stable: bool, dim: int = -1, descending: bool = False
) -> Tensor:
    """ONNX's TopK keeps equal values in their order."""
    return values.topk(values.shape[dim], dim, largest=descending).indices


def _adaptive_max_pool(maps: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Pool maps [N, C, H, W] to a grid. The second result stands for indices that nothing reads."""
    for axis, cells in zip((2, 3), grid, strict=True):
        size = maps.shape[axis]
        ends = [(cell * size // cells, -(-(cell + 1) * size // cells)) for cell in range(cells)]
        maps = torch.stack([maps.narrow(axis, a, b - a).amax(axis) for a, b in ends], axis)
    return maps, torch.zeros_like(maps, dtype=torch.int64)


_DECOMPOSITIONS = {
    torch.ops.aten.argsort.stable: _stable_argsort,
    torch.ops.aten.adaptive_max_pool2d.default: _adaptive_max_pool,
}
"""Operators that ONNX lacks, in terms of those that it has."""


def write_onnx(module: PolicyModule, path: Path, metadata: Mapping[str, str]) -> None:
    """Write the module with its weights, and with a batch axis of any size."""
    if not importlib.util.find_spec("onnxscript"):
        raise RbiError("ONNX needs `pip install onnx onnxscript`, which is the extra `onnx`.")
    examples = module.example_inputs(3)
    arguments, batch = tuple(examples.values()), {0: torch.export.Dim.DYNAMIC}
    with torch.no_grad(), _quiet():
        outputs = list(module(examples))
        try:
            exported = torch.export.export(
                _ByPosition(module, list(examples)).eval(),
                arguments,
                dynamic_shapes=((batch,) * len(arguments),),
            )
            # The exporter's optimiser takes a guard such as `+ 1e-8` for `+ 0`, and drops it.
            program = torch.onnx.export(
                exported.run_decompositions(_DECOMPOSITIONS),
                input_names=list(examples),
                output_names=outputs,
                optimize=False,
                verbose=False,
            )
        except (RuntimeError, TypeError) as error:
            cause = first_line(error.__cause__ or error)
            raise RbiError(
                f"torch can't export this policy to ONNX: {cause} If it has modules of your own, "
                "they must not branch on a tensor's values, or call numpy."
            ) from error
    assert program is not None
    graph = program.model.graph
    for value in (*graph.inputs, *graph.outputs):
        assert value.shape is not None
        value.shape = value.shape.copy()
        value.shape[0] = "batch"
    for node in graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
        for value in node.outputs:
            if value.name in (*examples, *outputs) and value not in graph.outputs:
                value.name = f"inner/{value.name}"
    program.model.metadata_props.update(metadata)
    write_whole(path, [program.model_proto.SerializeToString()])


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's notes on its own workings, which the user can't act on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
