"""C networks of one shape, run as one: their features are [C, ..., size]."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def batched(copies: Sequence[nn.Module]) -> nn.Module:
    """Takes the copies apart. Only their linear layers and layer norms may hold weights."""
    first = copies[0]
    if isinstance(first, nn.Linear):
        return _Linear(copies)
    if isinstance(first, nn.LayerNorm):
        return _LayerNorm(copies)
    for name, _ in list(first.named_children()):
        setattr(first, name, batched([one.get_submodule(name) for one in copies]))
    return first


def _stacked(tensors: Sequence[Tensor]) -> nn.Parameter:
    return nn.Parameter(torch.stack([tensor.detach() for tensor in tensors]))


class _Linear(nn.Module):
    def __init__(self, copies: Sequence[Any]) -> None:
        super().__init__()
        self.weight = _stacked([one.weight.T for one in copies])
        self.bias = _stacked([one.bias[None] for one in copies])

    def forward(self, features: Tensor) -> Tensor:
        if features.ndim > 3:
            return self.forward(features.flatten(1, -2)).unflatten(1, features.shape[1:-1])
        return torch.baddbmm(self.bias, features, self.weight)


class _LayerNorm(nn.Module):
    def __init__(self, copies: Sequence[Any]) -> None:
        super().__init__()
        self.weight = _stacked([one.weight[None] for one in copies])
        self.bias = _stacked([one.bias[None] for one in copies])

    def forward(self, features: Tensor) -> Tensor:
        standard = functional.layer_norm(features, features.shape[-1:])
        return torch.addcmul(self.bias, standard, self.weight)
