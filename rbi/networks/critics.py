"""The critics Q(s, a) of the actor-critic algorithms for continuous actions."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from rbi.interfaces import Tensors
from rbi.networks.batched import batched
from rbi.networks.encoders import Encoder, hidden_layers
from rbi.networks.heads import Head
from rbi.networks.network import FEATURES, Network, named_outputs
from rbi.networks.precision import computing_on
from rbi.networks.settings import NetworkSettings

QHead = Callable[[Callable[[int], nn.Module], int], nn.Module]
"""Builds a critic's Q head. Its arguments are a function that makes a body with n outputs, and the
size of the features."""


class Critics(nn.Module):
    """An ensemble of C critics, run as one batched network.

    They read the inputs that the actor's `Network.prepare` returns, and share one image encoder.
    """

    def __init__(
        self,
        actor: Network,
        actions: int,
        count: int,
        settings: NetworkSettings,
        head: QHead,
        further_heads: Iterable[str] = (),
    ) -> None:
        """Each of `further_heads` names one more output [C, B, 1] from the same features."""
        super().__init__()
        self._hardware, self._count = actor.hardware, count
        self._input_names = list(actor.input_shapes)
        self.encoder = Encoder(list(actor.input_shapes.values()), replace(settings, hidden=()))
        joined = self.encoder.size + actions
        layers = (joined, settings.hidden, settings, settings.layer_norm)
        self.hidden = batched([hidden_layers(*layers)[0] for _ in range(count)])
        size = (joined, *settings.hidden)[-1]

        def body(outputs: int) -> nn.Module:
            return batched([Head(size, settings, outputs) for _ in range(count)])

        self.head = head(body, size)
        self.heads = nn.ModuleDict({name: body(1) for name in further_heads})
        self._gives_features = actor.gives_features
        self.to(actor.hardware.device)

    @staticmethod
    def parameter_groups(parameter: str) -> list[str]:
        """Return the parameter groups of a named parameter, as `Network.parameter_groups` does."""
        return ["value"] if parameter.startswith("head") else ["value", "encoder"]

    def forward(self, inputs: Tensors, action: Tensor) -> dict[str, Tensor]:
        """Return each critic's Q head outputs [C, B, 1, ...] for `inputs` and `action` [1, B, ...].

        They are shaped like those of a discrete Q head with a single action.
        """
        with computing_on(self._hardware):
            features = self.encoder([inputs[name] for name in self._input_names])
            joined = torch.cat([features, action], dim=-1).expand(self._count, -1, -1)
            hidden = self.hidden(joined)
            outputs = named_outputs("q", self.head(hidden))
            outputs |= {name: head(hidden) for name, head in self.heads.items()}
        return outputs | {FEATURES: hidden.float()} if self._gives_features else outputs
