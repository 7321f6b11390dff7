"""Returns over time-major windows."""

from typing import NamedTuple

import torch
from torch import Tensor


class NStep(NamedTuple):
    """The target at step t is `reward + discount * value[t + horizon]`; each is [L, B]."""

    reward: Tensor
    discount: Tensor
    horizon: Tensor


def n_step_return(reward: Tensor, ends: Tensor, valid: Tensor, gamma: float, n: int) -> NStep:
    """Sum up to n discounted rewards from each of the first L = T - n steps.

    Args:
        reward: [T, B].
        ends: [T, B] bool; nothing after this step counts towards the return.
        valid: [T, B] bool; false at an episode's last observation. A sum that reaches it without
            an end is a time-out: its k rewards leave a discount of gamma**k.
    """
    length = len(reward) - n
    total = torch.zeros_like(reward[:length])
    discount = torch.ones_like(total)
    horizon = torch.zeros_like(total, dtype=torch.int64)
    in_episode = torch.ones_like(total, dtype=torch.bool)
    step_discount = gamma * ~ends
    for k in range(n):
        ahead = slice(k, k + length)
        in_episode = in_episode & valid[ahead]
        total = total + in_episode * discount * reward[ahead]
        discount = torch.where(in_episode, discount * step_discount[ahead], discount)
        horizon = horizon + in_episode
    return NStep(total, discount, horizon)
