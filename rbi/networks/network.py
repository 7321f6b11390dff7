"""Inputs, torsos and named heads, put together."""

from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from rbi.interfaces import Arrays, Hardware, Spaces, Tree
from rbi.networks.encoders import Encoder
from rbi.networks.inputs import Input
from rbi.networks.settings import NetworkSettings

HeadFactory = Callable[[int, NetworkSettings], nn.Module]


class Network(nn.Module):
    """Named heads, on one torso or on one each."""

    def __init__(
        self,
        spaces: Spaces,
        stack: int,
        settings: NetworkSettings,
        heads: Mapping[str, HeadFactory],
        hardware: Hardware,
    ) -> None:
        super().__init__()
        self.hardware = hardware
        self._inputs = {
            name: Input(spec, stack, settings.normalise != "never", settings.pixel_gain)
            for name, spec in spaces.observations.items()
        }
        # A list, since the names are the user's and may hold what a module's name may not.
        self.inputs = nn.ModuleList(self._inputs.values())
        shapes = [part.shape for part in self._inputs.values()]
        self._torso_of = {name: "shared" if settings.shared_torso else name for name in heads}
        torsos = {
            name: Encoder(shapes, settings) for name in dict.fromkeys(self._torso_of.values())
        }
        self.torsos = nn.ModuleDict(torsos)
        self.heads = nn.ModuleDict(
            {
                name: head(torsos[self._torso_of[name]].size, settings)
                for name, head in heads.items()
            }
        )
        self.to(hardware.device)
        self.torsos.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def observe(self, rows: Arrays) -> None:
        """Add raw observations [N, *shape] to the normalisers."""
        for name, part in self._inputs.items():
            if part.moments is not None:
                part.moments.add(rows[name])

    def prepare(self, seen: Tree) -> list[Tensor]:
        """Inputs from raw observations [T, B, *shape, stack]; a target network can share them."""
        return [part(seen[name], self.hardware.dtype) for name, part in self._inputs.items()]

    def forward(
        self, inputs: Sequence[Tensor], heads: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """The outputs [T, B, ...] of the named heads, or of all."""
        device, dtype = self.hardware.device, self.hardware.dtype
        wanted = {name: self._torso_of[name] for name in heads or self.heads}
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            features = {name: self.torsos[name](inputs) for name in dict.fromkeys(wanted.values())}
            return {name: self.heads[name](features[torso]) for name, torso in wanted.items()}
