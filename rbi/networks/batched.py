"""Running C networks of the same shape as one, on features [C, ..., size]."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def batched(copies: Sequence[nn.Module]) -> nn.Module:
    """Merge `copies` into one module whose weights have a leading axis of C.

    The first copy is modified and reused. Only linear layers and layer norms may hold weights.
    """
    first = copies[0]
    if isinstance(first, nn.Linear):
        return _Linear(copies)
    if isinstance(first, nn.LayerNorm):
        return _LayerNorm(copies)
    for name, _ in list(first.named_children()):
        setattr(first, name, batched([copy.get_submodule(name) for copy in copies]))
    return first


def _stacked(tensors: Sequence[Tensor]) -> nn.Parameter:
    return nn.Parameter(torch.stack([tensor.detach() for tensor in tensors]))


class _Linear(nn.Module):
    """C linear layers, applied in one batched matrix product."""

    def __init__(self, copies: Sequence[Any]) -> None:
        super().__init__()
        self.weight = _stacked([copy.weight.T for copy in copies])
        self.bias = _stacked([copy.bias[None] for copy in copies])

    def forward(self, features: Tensor) -> Tensor:
        if features.ndim > 3:
            return self.forward(features.flatten(1, -2)).unflatten(1, features.shape[1:-1])
        return torch.baddbmm(self.bias, features, self.weight)


class _LayerNorm(nn.Module):
    """C layer norms, each with its own weight and bias."""

    def __init__(self, copies: Sequence[Any]) -> None:
        super().__init__()
        self.weight = _stacked([copy.weight[None] for copy in copies])
        self.bias = _stacked([copy.bias[None] for copy in copies])

    def forward(self, features: Tensor) -> Tensor:
        normalised = functional.layer_norm(features, features.shape[-1:])
        return torch.addcmul(self.bias, normalised, self.weight)
