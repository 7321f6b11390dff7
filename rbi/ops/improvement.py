"""Policy-improvement steps (Sarafian, Tamar and Kraus 2020). All tensors are [..., A]."""

import torch
from torch import Tensor


def greedy(q: Tensor) -> Tensor:
    """All probability on the best action."""
    return torch.zeros_like(q).scatter_(-1, q.argmax(dim=-1, keepdim=True), 1.0)


def max_reroute(
    beta: Tensor, q: Tensor, c_min: float, c_max: float, floor: Tensor | None = None
) -> Tensor:
    """The pi that maximises pi·q subject to c_min·beta <= pi <= c_max·beta.

    Every action starts at its lower bound. What is left goes to the actions in descending order
    of q, each taking at most (c_max - c_min)·beta.

    Args:
        floor: A distribution that replaces beta in the lower bound alone.
    """
    order = q.argsort(dim=-1, descending=True, stable=True)
    room = (c_max - c_min) * beta.gather(-1, order)
    taken_by_better = room.cumsum(dim=-1) - room
    share = (1 - c_min - taken_by_better).clamp(min=0).minimum(room)
    return (c_min * (beta if floor is None else floor)).scatter_add(-1, order, share)
