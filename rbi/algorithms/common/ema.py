"""Moving averages of a network's weights."""

import copy

import torch
from torch import Tensor, nn

from rbi.interfaces import Tensors


class WeightEMA:
    """Over about `span` updates. It smooths out the noise that each gradient step adds."""

    def __init__(self, network: nn.Module, span: int) -> None:
        self._span = span
        self._newest = dict(network.named_parameters()) if span > 1 else {}
        self._mean = {name: values.detach().clone() for name, values in self._newest.items()}

    @torch.no_grad()
    def add(self, earlier_updates: int) -> None:
        """Until `span` updates are made it is their plain mean, so the first weights drop out."""
        if self._mean:
            share = 1 / min(self._span, earlier_updates + 1)
            torch._foreach_lerp_(list(self._mean.values()), list(self._newest.values()), share)

    def state_dict(self) -> dict[str, Tensor]:
        """By the network's names; empty for a span of 1."""
        return self._mean

    @torch.no_grad()
    def load_state_dict(self, state: Tensors) -> None:
        """What `state` lacks, as when averaging is switched on, starts from the network."""
        for name, mean in self._mean.items():
            mean.copy_(state.get(name, self._newest[name]))


class TargetNetwork:
    """A target `network` that follows the weights of another by small steps."""

    def __init__(self, leader: nn.Module) -> None:
        self.network = copy.deepcopy(leader).requires_grad_(False).eval()
        self._own, self._leading = list(self.network.parameters()), list(leader.parameters())
        self._buffers = list(zip(self.network.buffers(), leader.buffers(), strict=True))

    @torch.no_grad()
    def follow(self, share: float) -> None:
        torch._foreach_lerp_(tuple(self._own), tuple(self._leading), share)
        for own, leading in self._buffers:  # Such as a batch norm's, in a user's encoder.
            own.copy_(leading)
