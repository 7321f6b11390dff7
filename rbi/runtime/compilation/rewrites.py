"""Forms of some operations that compile better, and replace them in a graph before a build."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor import decomposition, ir, lowering, mkldnn_ir
from torch._inductor.scheduler import SchedulerNode
from torch.utils._python_dispatch import _disable_current_modes

from rbi.runtime.system.devices import CPU, processor

aten = torch.ops.aten

_LEFT_TO_TORCH = aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default
"""The kernels that inductor writes for these are much slower than torch's own."""
_THIN = 8
"""A matrix product with a side this short is fused with its neighbours as a sum of products."""
_LARGE = 2**22
"""From this many multiply-adds on, a product is worth oneDNN's setup."""


def rewrites() -> dict[Any, Callable[..., Any]]:
    """Return the replacement of each operation. One that returns NotImplemented declines."""
    for operation in _LEFT_TO_TORCH:
        decomposition.decompositions.pop(operation, None)
        lowering.lowerings[operation] = lowering.fallback_handler(operation)
    if _prefers_onednn():
        lowering.lowerings[torch.ops.mkldnn._linear_pointwise.default] = _lower_linear
    return {
        aten.mm.default: _product,
        aten.bmm.default: _product,
        aten.addmm.default: _product_with_bias,
        aten.baddbmm.default: _product_with_bias,
        aten._foreach_norm.Scalar: _norms,
        aten.replication_pad2d.default: _padded_with_edges,
        aten.view.default: _view,
        aten._unsafe_view.default: _view,
    }


def keep_order_of_writes() -> None:
    """Mend inductor, which can otherwise read a tensor before a scatter has written to it.

    When it reshapes a loop to fuse it, it forgets which in-place writes that loop waits for.
    """
    recompute = SchedulerNode.recompute_size_and_body

    def mended(node: SchedulerNode, *args: Any, **kwargs: Any) -> None:
        renames, node.mutation_renames = node.mutation_renames, {}
        recompute(node, *args, **kwargs)
        node.mutation_renames = renames
        node.set_read_writes(node.read_writes.rename(renames))

    SchedulerNode.recompute_size_and_body = mended  # type: ignore[method-assign,assignment]


def _padded_with_edges(images: Tensor, padding: list[int]) -> Any:
    """Pad [..., C, H, W] by concatenation, since inductor fails on its own form of this."""
    if min(padding) < 0:
        return NotImplemented
    pixels = images.movedim(-3, -1)
    for axis, (before, after) in (-2, padding[:2]), (-3, padding[2:]):
        first, last = pixels.narrow(axis, 0, 1), pixels.narrow(axis, -1, 1)
        pixels = torch.cat([*[first] * before, pixels, *[last] * after], dim=axis)
    return pixels.movedim(-1, -3)


def _view(tensor: Tensor, shape: list[int]) -> Any:
    """Copy if need be: the compiler does not always lay a result out as torch's kernel did."""
    try:
        with _disable_current_modes():
            torch.empty_strided(tensor.shape, tensor.stride(), device="meta").view(shape)
    except RuntimeError:
        return tensor.contiguous().view(shape)
    return NotImplemented


def _product(left: Tensor, right: Tensor) -> Any:
    """Multiply matrices [..., M, K] and [..., K, N]."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if left.dtype != torch.float32:
        return NotImplemented
    if inner <= _THIN:
        terms = [left[..., k, None] * right[..., k, None, :] for k in range(inner)]
        return functools.reduce(torch.add, terms).contiguous()
    if columns == 1:
        return (left * right.mT).sum(dim=-1, keepdim=True)
    if math.prod([rows, inner, columns]) < _LARGE or not _prefers_onednn():
        return NotImplemented
    if left.ndim == 3:
        return torch.stack([_product(*pair) for pair in zip(left, right, strict=True)])
    return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.T, None, "none", [], "")


def _product_with_bias(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    product = NotImplemented if scales else _product(left, right)
    return product if product is NotImplemented else product + bias


def _lower_linear(left: Any, weight: Any, *_: object) -> Any:
    """Call oneDNN's linear layer. Inductor's own rule for it takes only constant weights."""
    kernel = mkldnn_ir.LinearUnary
    left = kernel.require_contiguous(kernel.realize_input(left))
    weight = kernel.require_stride1(kernel.realize_input(weight))
    layout = ir.FixedLayout(CPU, torch.float32, [left.get_size()[0], weight.get_size()[0]])
    return ir.TensorBox.create(kernel(layout, [left, weight], [None, "none", [-1], ""]))


def _prefers_onednn() -> bool:
    """Return whether oneDNN is the quicker: on AMD's processors, MKL makes no use of AVX-512."""
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and "AMD" in processor().name and torch.backends.mkldnn.is_available()


def _norms(tensors: list[Tensor], order: float = 2) -> list[Tensor]:
    return [torch.linalg.vector_norm(one, order) for one in tensors]
