"""A Q head whose layers learn the same numbers whatever the units of the rewards are."""

import torch
from torch import Tensor, nn

from rbi.networks.network import head_parts
from rbi.ops.values import ValueTransform

_LARGEST_SCALED_REWARD = 100.0
"""No reward counts for more than this many scales, so that a rare large one can be fitted."""


class ScaledHead(nn.Module):
    """Multiplies a scalar or quantile Q head's values by the typical size of the rewards.

    It adds the outputs `scale` [T, B] and `unscaled`, which the loss is computed from: the
    body's own Q-values [T, B, A], or its quantiles [T, B, A, N] if it has any.
    """

    count: Tensor
    """The number of rewards so far that were not 0."""
    log_size: Tensor
    """The mean logarithm of their absolute values."""
    largest: Tensor
    """The largest of their absolute values."""
    scale: Tensor
    """Their geometric mean, which a few large rewards hardly move. Before the first, it is 1."""

    def __init__(self, body: nn.Module, transform: ValueTransform) -> None:
        super().__init__()
        self.body, self.transform = body, transform
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("log_size", torch.zeros(()))
        self.register_buffer("largest", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def observe(self, rewards: Tensor) -> None:
        """Update the scale with `rewards` [N], which are on the CPU."""
        if not len(sizes := rewards[rewards != 0].abs()):
            return
        self.count += len(sizes)
        self.log_size += (float(sizes.log().mean()) - self.log_size) * (len(sizes) / self.count)
        self.largest.clamp_(min=float(sizes.max()))
        torch.maximum(self.log_size.exp(), self.largest / _LARGEST_SCALED_REWARD, out=self.scale)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        outputs, h = head_parts(self.body(features)), self.transform
        scaled = {
            name: h.forward(self.scale * h.inverse(outputs[name]))
            for name in ("", "atoms")
            if name in outputs
        }
        scale, unscaled = self.scale.expand(features.shape[:-1]), outputs.get("atoms", outputs[""])
        return outputs | scaled | {"scale": scale, "unscaled": unscaled}
