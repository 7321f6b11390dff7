"""Networks that value an action which they are given."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from rbi.interfaces import Tensors
from rbi.networks.batched import batched
from rbi.networks.encoders import Encoder, hidden_layers
from rbi.networks.heads import Head
from rbi.networks.network import Network, computing_on, named_outputs
from rbi.networks.settings import NetworkSettings

ValueHead = Callable[[Callable[[int], nn.Module], int], nn.Module]
"""From a maker of the layers that give n numbers, and the size of the features."""


class Critics(nn.Module):
    """C critics as one batched network. They read an actor's inputs, and share an image encoder."""

    def __init__(
        self, actor: Network, actions: int, count: int, settings: NetworkSettings, head: ValueHead
    ) -> None:
        super().__init__()
        self._hardware, self._count = actor.hardware, count
        self._input_names = list(actor.input_shapes)
        self.encoder = Encoder(list(actor.input_shapes.values()), replace(settings, hidden=()))
        joined = self.encoder.size + actions
        layers = (joined, settings.hidden, settings, settings.layer_norm)
        self.hidden = batched([hidden_layers(*layers)[0] for _ in range(count)])
        size = (joined, *settings.hidden)[-1]
        self.head = head(lambda n: batched([Head(size, settings, n) for _ in range(count)]), size)
        self.to(actor.hardware.device)

    @staticmethod
    def parts_holding(parameter: str) -> list[str]:
        return ["value"] if parameter.startswith("head.") else ["value", "encoder"]

    def forward(self, inputs: Tensors, action: Tensor) -> dict[str, Tensor]:
        """From `inputs` and `action` [1, B, ...], a Q head's outputs [C, B, 1] for one action."""
        with computing_on(self._hardware):
            features = self.encoder([inputs[name] for name in self._input_names])
            joined = torch.cat([features, action], dim=-1).expand(self._count, -1, -1)
            return named_outputs("q", self.head(self.hidden(joined)))
