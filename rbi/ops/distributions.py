"""Measures of categorical distributions, which take [..., A] and give [...]."""

import torch
from torch import Tensor


def kl_to_logits(pi: Tensor, logits: Tensor) -> Tensor:
    """Return KL(pi || softmax(logits)). Gradients go to `logits`; `pi` may hold zeros."""
    return (torch.xlogy(pi, pi) - pi * logits.log_softmax(dim=-1)).sum(dim=-1)


def entropy(pi: Tensor) -> Tensor:
    """Return the entropy of `pi`, in nats."""
    return torch.special.entr(pi).sum(dim=-1)
