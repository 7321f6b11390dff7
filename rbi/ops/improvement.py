"""Policy-improvement steps (Sarafian, Tamar and Kraus 2020). All tensors are [..., A]."""

import torch
from torch import Tensor

from rbi.ops.values import expected_value


def greedy(q: Tensor) -> Tensor:
    """Return the policy that puts all probability on the best action."""
    return torch.zeros_like(q).scatter_(-1, q.argmax(dim=-1, keepdim=True), 1.0)


def max_reroute(
    beta: Tensor, q: Tensor, c_min: float, c_max: float, floor: Tensor | None = None
) -> Tensor:
    """Return the pi that maximises pi·q subject to c_min·beta <= pi <= c_max·beta.

    Every action starts at its lower bound. What is left goes to the actions in descending order
    of q, each taking at most (c_max - c_min)·beta.

    Args:
        floor: A distribution that replaces beta in the lower bound alone.
    """
    share = _fill_best_first((c_max - c_min) * beta, q, 1 - c_min)
    return c_min * (beta if floor is None else floor) + share


def max_total_variation(beta: Tensor, q: Tensor, delta: float) -> Tensor:
    """Return the pi that maximises pi·q within a total variation of `delta` from beta.

    The worst actions give up that much, and the best one gets it.
    """
    return _rest_to_best(_fill_best_first(beta, q, 1 - delta), q)


def max_ppo(beta: Tensor, q: Tensor, epsilon: float) -> Tensor:
    """Return a pi that maximises PPO's clipped objective, as the paper picks it.

    Actions of positive advantage get up to (1 + epsilon)·beta, in descending order. The objective
    does not care where the rest goes, and the best action takes it.
    """
    is_better = q > expected_value(beta, q)[..., None]
    return _rest_to_best(_fill_best_first((1 + epsilon) * beta * is_better, q, 1.0), q)


def forward_kl(beta: Tensor, q: Tensor, temperature: float) -> Tensor:
    """Return the pi that maximises pi·q - temperature·KL(pi || beta).

    It is proportional to beta·exp(q / temperature).
    """
    logits = beta.log() + (q - q.amax(dim=-1, keepdim=True)) / temperature
    return logits.softmax(dim=-1)


def _fill_best_first(room: Tensor, q: Tensor, total: float) -> Tensor:
    """Distribute `total` in descending order of q, giving each action at most its `room`."""
    order = q.argsort(dim=-1, descending=True, stable=True)
    room = room.gather(-1, order)
    taken_by_better = room.cumsum(dim=-1) - room
    share = (total - taken_by_better).clamp(min=0).minimum(room)
    return torch.zeros_like(share).scatter_(-1, order, share)


def _rest_to_best(part: Tensor, q: Tensor) -> Tensor:
    """Complete `part` to a distribution, by giving what it lacks to the best action."""
    return part + (1 - part.sum(dim=-1, keepdim=True)).clamp(min=0) * greedy(q)
