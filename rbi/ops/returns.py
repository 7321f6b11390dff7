"""n-step returns and advantage estimates, over tensors whose first axis is time."""

from typing import NamedTuple

import torch
from torch import Tensor


class NStep(NamedTuple):
    """The TD target of step t is `reward + discount * value[t + horizon]`. Each is [L, B]."""

    reward: Tensor
    discount: Tensor
    horizon: Tensor


def n_step_return(reward: Tensor, ends: Tensor, valid: Tensor, gamma: float, n: int) -> NStep:
    """Sum up to n discounted rewards from each of the first L = T - n steps.

    Args:
        reward: [T, B].
        ends: [T, B] bool; nothing after this step counts towards the return.
        valid: [T, B] bool; false at an episode's last observation. A sum that reaches it without
            an end has met a time limit: its k rewards leave a discount of gamma**k.
    """
    reward, ends, valid = (steps[:-1].unfold(0, n, 1) for steps in (reward, ends, valid))
    in_episode = valid.cumprod(dim=-1)
    discount = torch.where(in_episode > 0, gamma * ~ends, 1).cumprod(dim=-1)
    reward = reward * in_episode
    total = reward[..., 0] + (discount[..., :-1] * reward[..., 1:]).sum(dim=-1)
    return NStep(total, discount[..., -1], in_episode.sum(dim=-1))


def gae(
    reward: Tensor, ends: Tensor, valid: Tensor, value: Tensor, gamma: float, lam: float
) -> tuple[Tensor, Tensor]:
    """Return generalised advantage estimates (Schulman et al. 2016) and value targets.

    `reward`, `ends` and `valid` are [T, B], as for `n_step_return`, and so are the results.
    `value` is [T + 1, B].
    """
    return vtrace(reward, ends, valid, value, gamma, lam, torch.ones_like(reward))


def vtrace(
    reward: Tensor,
    ends: Tensor,
    valid: Tensor,
    value: Tensor,
    gamma: float,
    lam: float,
    ratio: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return V-trace advantages and value targets (Espeholt et al. 2018), each [T, B].

    `ratio` [T, B] is each action's probability now over its probability when it was taken, and is
    capped at 1. The rest is as for `gae`. The advantages lack V-trace's own factor of the ratio,
    since PPO's objective brings it.
    """
    discount = gamma * ~ends
    advantage = (reward + discount * value[1:] - value[:-1]) * valid
    rho = ratio.clamp(max=1)
    advantage = _backward_sums(advantage, (lam * discount * valid)[:-1] * rho[1:])
    return advantage, value[:-1] + rho * advantage


def tree_backup(target: Tensor, next_q: Tensor, trace: Tensor) -> Tensor:
    """Return what tree backup (Precup et al. 2000) adds to n-step TD targets: [L, B].

    The result is G - target, with G[t] = target[t] + trace[t] * (G[t + n] - next_q[t]).

    Args:
        target: [L, B].
        next_q: [L - n, B], the value of the action that was taken n steps later.
        trace: [L - n, B], that action's probability under the policy, times lambda and gamma**n.
    """
    n = len(target) - len(trace)
    terms = torch.cat([trace * (target[n:] - next_q), torch.zeros_like(target[:n])])
    return _backward_sums(terms, trace)


def _backward_sums(terms: Tensor, carry: Tensor) -> Tensor:
    """Return x [T, B] with x[t] = terms[t] + carry[t] * x[t + n], for `carry` [T - n, B].

    Each pass doubles the number of terms that every sum holds, so there are log₂ T passes.
    """
    while len(carry):
        span = len(terms) - len(carry)
        terms = torch.cat([terms[:-span] + carry * terms[span:], terms[-span:]])
        carry = carry[:-span] * carry[span:]
    return terms
