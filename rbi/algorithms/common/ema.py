"""Copies of a network's weights that follow it: a moving average, and a target network."""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from rbi.interfaces import Tensors

_Module = TypeVar("_Module", bound=nn.Module)


class WeightEMA:
    """An exponential moving average of a network's weights, over about `span` updates.

    It smooths out the noise that each gradient step adds. With a span of 1 it holds nothing.
    """

    def __init__(self, network: nn.Module, span: int) -> None:
        self._span = span
        self._newest = dict(network.named_parameters()) if span > 1 else {}
        self._mean = {name: values.detach().clone() for name, values in self._newest.items()}

    def rate(self, earlier_updates: int) -> float:
        """Return the weight of the newest weights in the average.

        The first `span` updates get a plain mean, so that the initial weights drop out at once.
        """
        return 1 / min(self._span, earlier_updates + 1)

    @torch.no_grad()
    def update(self, rate: float) -> None:
        """Average in the network's present weights, at this `rate`."""
        if self._mean:
            _move(list(self._mean.values()), list(self._newest.values()), rate)

    def pairs(self) -> Iterable[tuple[Tensor, Tensor]]:
        """Return each of the network's parameters with its average."""
        return zip(self._newest.values(), self._mean.values(), strict=True)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the averages, under the network's own names."""
        return self._mean

    @torch.no_grad()
    def load_state_dict(self, state: Tensors) -> None:
        """Load averages. If averaging was off, so `state` lacks them, start from the network."""
        for name, mean in self._mean.items():
            mean.copy_(state.get(name, self._newest[name]))


class TargetNetwork(Generic[_Module]):
    """A frozen copy, `network`, of an online network. It is updated in place."""

    def __init__(self, online: _Module) -> None:
        self.network = copy.deepcopy(online).requires_grad_(False).eval()
        for layer in self.network.modules():
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()  # The copy has lost the one block that cuDNN needs.
        self._parameters: list[Tensor] = list(self.network.parameters())
        self._online_parameters: list[Tensor] = list(online.parameters())
        self._online = online

    @torch.no_grad()
    def update(self, rate: float = 1.0) -> None:
        """Move the weights this fraction of the way to the online ones (Polyak averaging).

        Buffers, such as a batch norm's in a user's encoder, are copied.
        """
        _move(self._parameters, self._online_parameters, rate)
        for buffer, online in self._buffers:
            buffer.copy_(online)

    def pairs(self) -> Iterable[tuple[Tensor, Tensor]]:
        """Return each of the online network's parameters with its copy."""
        return zip(self._online_parameters, self._parameters, strict=True)

    @cached_property
    def _buffers(self) -> list[tuple[Tensor, Tensor]]:
        """Found at the first update, since moving a module to a device replaces its buffers."""
        return list(zip(self.network.buffers(), self._online.buffers(), strict=True))


def _move(copies: list[Tensor], originals: list[Tensor], rate: float | Tensor) -> None:
    """Move `copies` in place, by this fraction of the way to their `originals`."""
    if isinstance(rate, Tensor):
        for one, original in zip(copies, originals, strict=True):
            one.lerp_(original, rate)
    else:
        torch._foreach_lerp_(copies, originals, rate)
