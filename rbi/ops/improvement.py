"""Policy-improvement steps (Sarafian, Tamar and Kraus 2020, and others), on tensors [..., A]."""

import torch
from torch import Tensor

from rbi.ops.values import expected_value

_LOG_PRICE, _BISECTIONS = 25.0, 26
"""Soft-SPIBB's Lagrange multiplier lies within exp(±25), and is found to float32's precision."""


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


def bcq(beta: Tensor, q: Tensor, threshold: float) -> Tensor:
    """Return the greedy policy among the actions that beta takes often (Fujimoto et al. 2019).

    Those have at least `threshold` times the probability of its likeliest action.
    """
    return greedy(q.masked_fill(beta < threshold * beta.amax(dim=-1, keepdim=True), -torch.inf))


def spibb(beta: Tensor, q: Tensor, counts: Tensor, least_count: float) -> Tensor:
    """Return the pi that maximises pi·q, but is beta for rare actions (Laroche et al. 2019).

    An action is rare if its count in the data is below `least_count`.
    """
    is_rare = counts < least_count
    free = (beta * ~is_rare).sum(dim=-1, keepdim=True)
    return beta * is_rare + free * greedy(q.masked_fill(is_rare, -torch.inf))


def soft_spibb(beta: Tensor, q: Tensor, counts: Tensor, budget: float) -> Tensor:
    """Return the pi that maximises pi·q subject to Σ |pi - beta| / √counts <= budget.

    This is the exact form of Soft-SPIBB (Nadjahi et al. 2019). At a given price of the budget, one
    action receives all the probability of those that it beats by more than the move costs. The
    price is found by bisection, and the policies on its two sides are mixed to spend the budget.
    """
    error = (counts + 1e-12).rsqrt()

    def at_price(log_price: Tensor) -> tuple[Tensor, Tensor]:
        toll = log_price.exp() * error
        kept = beta * (q + toll >= (q - toll).amax(dim=-1, keepdim=True))
        pi = kept + (beta - kept).sum(dim=-1, keepdim=True) * greedy(q - toll)
        return pi, (error * (pi - beta).abs()).sum(dim=-1, keepdim=True)

    high = torch.full_like(q[..., :1], _LOG_PRICE)
    low = -high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        overspends = at_price(middle)[1] > budget
        low, high = torch.where(overspends, middle, low), torch.where(overspends, high, middle)
    (bold, most), (careful, least) = at_price(low), at_price(high)
    return careful.lerp(bold, ((budget - least) / (most - least).clamp(min=1e-20)).clamp(0, 1))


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
