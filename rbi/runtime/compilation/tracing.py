"""Records one call of a gradient step, with its backward pass, as a graph of tensor operations."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rbi.networks.capture import cannot_capture


class Graph(NamedTuple):
    """A function of the step's arguments and then of its `state`, which it changes in place."""

    code: str
    """Python source that defines it, as `forward(self, *tensors)`."""
    operations: int
    state: list[Tensor]
    """The tensors that the step reached through its object: weights, moments and statistics."""


def require_strides(tensor: Tensor, strides: Sequence[int]) -> None:
    pairs = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if any(size > 1 and found != wanted for size, found, wanted in pairs):
        raise ValueError("a tensor's layout is not the one that was recorded")


def function_of(code: str) -> Callable[..., Any]:
    """Return the function that a `Graph.code` defines."""
    names: dict[str, Any] = {"torch": torch, "device": torch.device}
    names |= {"inf": torch.inf, "nan": torch.nan}
    names[f"{__name__}.require_strides".replace(".", "_")] = require_strides
    exec(code, names)
    return names["forward"]


def trace(step: Callable[..., list[Tensor]], inputs: Sequence[Tensor]) -> Graph:
    """Call `step(*inputs)` once, with all its effects, and return what it did."""
    from torch.fx.experimental.proxy_tensor import make_fx  # It takes a second to import.

    module = make_fx(step)(*inputs)
    graph, state = module.graph, dict[Tensor, Any]()
    first_operation = next(node for node in graph.nodes if node.op != "placeholder")
    constants = [node for node in graph.nodes if node.op == "get_attr"]
    for node in constants:
        tensor = operator.attrgetter(node.target)(module)
        if tensor not in state:
            with graph.inserting_before(first_operation):
                state[tensor] = graph.placeholder(f"state_{len(state)}")
        node.replace_all_uses_with(state[tensor])
    for node in constants:
        graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default):
        # It reads memory directly, so the build checks that this is laid out as it is here.
        if (value := node.args[0].meta.get("val")) is not None:
            with graph.inserting_before(node):
                graph.call_function(require_strides, (node.args[0], value.stride()))
    if len({tensor.untyped_storage().data_ptr() for tensor in state}) < len(state):
        cannot_capture("two of its weights or buffers share their memory")
    graph.set_codegen(torch.fx.graph.CodeGen())
    return Graph(graph.python_code("self").src, len(graph.nodes), list(state))
