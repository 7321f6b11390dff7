"""Compares a compiled step with its recorded graph, since compilers have faults of their own."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rbi.runtime.compilation.tracing import Graph, function_of

_RELATIVE, _ABSOLUTE = 0.1, 1e-5
"""The error that is allowed in a result, or in the change of a weight or a moment."""
_ROUNDINGS = 10
"""A further allowance, in multiples of what rounding the state does to that tensor."""

_Step = Callable[[list[Tensor]], Sequence[Tensor]]
"""Takes a step on the given state, in place, and returns its results."""


@torch.no_grad()
def agrees(graph: Graph, compiled: _Step, arguments: Sequence[Tensor]) -> bool:
    """Take one step in both forms, on copies of the state, and return whether the two agree.

    Some tensors are nothing but rounding, such as a gradient that is 0 in theory. A third step,
    from a slightly different state, shows how far each one can be trusted.
    """
    forward = function_of(graph.code)

    def recorded(state: list[Tensor]) -> Sequence[Tensor]:
        return forward(None, *arguments, *state)

    expected, found = _outcome(recorded, graph.state), _outcome(compiled, graph.state)
    nearby = _outcome(recorded, graph.state, noise=1e-3 if "bfloat16" in graph.code else 1e-6)
    return all(
        (ours - one).norm() <= _ABSOLUTE + _RELATIVE * one.norm() + _ROUNDINGS * (near - one).norm()
        for one, ours, near in zip(expected, found, nearby, strict=True)
    )


def _outcome(step: _Step, state: Sequence[Tensor], noise: float = 0.0) -> list[Tensor]:
    """Return a step's results and its changes to `state`, to which it first adds relative noise."""
    generator, copies = torch.Generator().manual_seed(0), [one.clone() for one in state]
    for one in filter(Tensor.is_floating_point, copies if noise else ()):
        one.mul_(1 + noise * torch.randn(one.shape, generator=generator))
    with torch.random.fork_rng(devices=[]):
        results = step(copies)
    changes = [new.double() - old.double() for new, old in zip(copies, state, strict=True)]
    return [one.double().nan_to_num(0, 0, 0) for one in (*results, *changes)]
