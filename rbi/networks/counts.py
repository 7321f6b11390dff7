"""Pseudo-counts: how often a data set has each action at observations like a given one."""

import math
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from rbi.interfaces import Arrays, Hardware, Spaces, Tensors
from rbi.networks.inputs import RunningMoments
from rbi.networks.joint_actions import JointActions
from rbi.networks.network import HeadFactory, Network
from rbi.networks.settings import NetworkSettings

COUNTS = "counts"
"""The output of a `CountingNetwork` that holds the counts [T, B, A]."""
_TABLE_SIZE = 262_139
"""A prime, so that all bits of a code decide its place."""
_LEAST_SPREAD = 1e-3


class PseudoCounts(nn.Module):
    """Counts actions in cells of the observation space, by SimHash (Tang et al. 2017).

    An observation's cell is given by the side that it lies on of each of `bits` random hyperplanes.
    Discrete states nearly always get cells of their own, so that their counts are exact.
    """

    planes: Tensor
    powers: Tensor
    table: Tensor

    def __init__(self, spaces: Spaces, actions: int, bits: int) -> None:
        super().__init__()
        shapes = {name: spec.shape for name, spec in spaces.observations.items()}
        self._moments = {name: RunningMoments(shape) for name, shape in shapes.items()}
        self.moments, self._actions = nn.ModuleList(self._moments.values()), actions
        size, generator = sum(map(math.prod, shapes.values())), torch.Generator().manual_seed(0)
        planes = torch.randn(size + 1, bits, generator=generator)  # The last row is the offsets.
        planes[:-1] /= math.sqrt(size)
        self.register_buffer("planes", planes)
        self.register_buffer("powers", 2 ** torch.arange(bits), persistent=False)
        self.register_buffer("table", torch.zeros(_TABLE_SIZE))

    def observe(self, rows: Arrays) -> None:
        """Update the statistics that standardise raw observations [N, *shape]."""
        for name, moments in self._moments.items():
            moments.add(rows[name])

    def add(self, obs: Tensors, action: Tensor) -> None:
        """Count the joint actions [T, B] that were taken at raw observations."""
        places = self._places(obs).gather(-1, action[..., None].long()).flatten()
        self.table.index_add_(0, places, torch.ones_like(places, dtype=self.table.dtype))

    def forward(self, obs: Tensors) -> Tensor:
        """Return the counts [T, B, A] at raw observations [T, B, *shape, stack]."""
        return self.table[self._places(obs)]

    def _places(self, obs: Tensors) -> Tensor:
        parts = [
            ((obs[name][..., -1] - one.mean) / one.spread.clamp(min=_LEAST_SPREAD)).flatten(2)
            for name, one in self._moments.items()
        ]
        sides = torch.cat(parts, dim=-1).float() @ self.planes[:-1] > self.planes[-1]
        code = (sides * self.powers).sum(dim=-1, keepdim=True)
        return (
            code * self._actions + torch.arange(self._actions, device=code.device)
        ) % _TABLE_SIZE


class CountingNetwork(Network):
    """A network with `PseudoCounts`, which it gives as an output if it `gives_counts`."""

    def __init__(
        self,
        spaces: Spaces,
        stack: int,
        settings: NetworkSettings,
        heads: Mapping[str, HeadFactory],
        hardware: Hardware,
        joint: JointActions,
        bits: int,
        gives_counts: bool,
    ) -> None:
        super().__init__(spaces, stack, settings, heads, hardware, joint)
        self.counts = PseudoCounts(spaces, joint.count, bits).to(hardware.device)
        self._gives_counts = gives_counts

    def observe(self, rows: Arrays) -> None:
        super().observe(rows)
        self.counts.observe(rows)

    def prepare(
        self, obs: Tensors, shift: int = 0, generator: torch.Generator | None = None
    ) -> dict[str, Tensor]:
        inputs = super().prepare(obs, shift, generator)
        return inputs | {COUNTS: self.counts(obs)} if self._gives_counts else inputs

    def forward(
        self, inputs: Tensors, state: Tensor | None = None, heads: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        outputs = super().forward(inputs, state, heads)
        return outputs | {COUNTS: inputs[COUNTS]} if self._gives_counts else outputs
