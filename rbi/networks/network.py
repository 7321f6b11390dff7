"""Inputs, torsos, cores and named heads, put together."""

from collections.abc import Callable, Collection, Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from rbi.interfaces import HIDDEN_STATE, MASK, Arrays, Hardware, Spaces, Tensors
from rbi.networks.core import LstmCore
from rbi.networks.encoders import Encoder, compiled_forward
from rbi.networks.inputs import Input
from rbi.networks.noise import forked_rng
from rbi.networks.settings import NetworkSettings
from rbi.ops.augmentation import random_shift

HeadFactory = Callable[[int, NetworkSettings], nn.Module]
"""A head gives a tensor, or several by name: its own as "", and others that become `head/name`."""

SHARED = "shared"
_PARTS = {"torsos": "encoder", "cores": "lstm"}
_SIDES = {"logits": "policy", "gaussian": "policy", "q": "value", "value": "value"}
_HEADS_OVER_ACTIONS = ("q", "logits")
_FORBIDDEN = -1e9
"""Finite, so that a forbidden action's probability of exactly 0 cancels it in a product."""


def computing_on(hardware: Hardware) -> torch.autocast:
    is_mixed = hardware.dtype != torch.float32
    return torch.autocast(hardware.device.type, hardware.dtype, enabled=is_mixed)


def named_outputs(head: str, found: Tensor | dict[str, Tensor]) -> dict[str, Tensor]:
    parts = found if isinstance(found, dict) else {"": found}
    return {f"{head}/{part}" if part else head: values for part, values in parts.items()}


class Network(nn.Module):
    """Named heads, on one torso or on one each. Each torso has its own LSTM, if there is one."""

    def __init__(
        self,
        spaces: Spaces,
        stack: int,
        settings: NetworkSettings,
        heads: Mapping[str, HeadFactory],
        hardware: Hardware,
    ) -> None:
        super().__init__()
        self.hardware, self._state_size = hardware, settings.lstm
        self._inputs = {
            name: Input(spec, stack, settings.normalise, settings.pixel_gain)
            for name, spec in spaces.observations.items()
        }
        # A list, since the names are the user's and may hold what a module's name may not.
        self.inputs = nn.ModuleList(self._inputs.values())
        self._side_inputs = [MASK] if spaces.actions.masked else []
        self._side_inputs += ["first", "last_action", "last_reward"] if settings.lstm else []

        self.input_shapes = {name: part.shape for name, part in self._inputs.items()}
        shapes = list(self.input_shapes.values())
        self._torso_of = {name: SHARED if settings.shared_torso else name for name in heads}
        torsos = {
            name: Encoder(shapes, settings) for name in dict.fromkeys(self._torso_of.values())
        }
        cores = {
            name: LstmCore(torso.size, spaces.actions, settings)
            for name, torso in torsos.items()
            if settings.lstm
        }
        sizes = {head: (cores or torsos)[torso].size for head, torso in self._torso_of.items()}
        self.feature_sizes = sizes
        self.torsos, self.cores = nn.ModuleDict(torsos), nn.ModuleDict(cores)
        self.heads = nn.ModuleDict(
            {name: head(sizes[name], settings) for name, head in heads.items()}
        )
        self.to(hardware.device)

    @staticmethod
    def parts_holding(parameter: str) -> list[str]:
        """Its part, "encoder" or "lstm"; and "policy" or "value", if it serves only that head."""
        kind, owner, *_ = parameter.split(".")
        return [part for part in (_PARTS.get(kind), _SIDES.get(owner)) if part]

    def initial_state(self, count: int) -> Arrays:
        """`state` [E, torsos, 2, H], or nothing without an LSTM."""
        shape = (count, len(self.cores), 2, self._state_size)
        return {HIDDEN_STATE: np.zeros(shape, np.float32)} if self.cores else {}

    def observe(self, rows: Arrays) -> None:
        """Add raw observations [N, *shape] to the normalisers."""
        for name, part in self._inputs.items():
            if part.moments is not None:
                part.moments.add(rows[name])

    def seen_in(self, batch: Tensors) -> dict[str, Tensor]:
        """What this network reads of a batch, each [T, B, ...]."""
        return {name: batch[name] for name in (*self._inputs, *self._side_inputs)}

    def prepare(
        self, seen: Tensors, shift: int = 0, rng: np.random.Generator | None = None
    ) -> dict[str, Tensor]:
        """Inputs from raw observations [T, B, *shape, stack]; a target network can share them.

        Images are moved at random by up to `shift` pixels each way.
        """
        inputs = self.seen_in(seen)
        for name, part in self._inputs.items():
            inputs[name] = part(seen[name], self.hardware.dtype)
            if shift and part.is_image:
                inputs[name] = random_shift(inputs[name], shift, rng or forked_rng())
        return inputs

    def prepare_step(self, seen: Arrays) -> dict[str, Tensor]:
        """Inputs [1, E, ...] from what E environments show."""
        device = self.hardware.device
        return self.prepare(
            {name: torch.from_numpy(v[None]).to(device) for name, v in seen.items()}
        )

    def forward(
        self, inputs: Tensors, state: Tensor | None = None, heads: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """The outputs [T, B, ...] of the named heads, or of all.

        With an LSTM, `state` [B, torsos, 2, H] goes in, and the one after the last step comes out
        as `state`. With an action mask, that comes out too, and has been applied.
        """
        wanted = {name: self._torso_of[name] for name in heads or self.heads}
        parts = [inputs[name] for name in self._inputs]
        states = (
            dict(zip(self.cores, state.unbind(dim=1), strict=True)) if state is not None else {}
        )
        with computing_on(self.hardware):
            encode = compiled_forward() if self.hardware.compiles else Encoder.forward
            torsos = dict.fromkeys(wanted.values())
            features = {name: encode(cast(Encoder, self.torsos[name]), parts) for name in torsos}
            for name in features if self.cores else ():
                features[name], states[name] = self.cores[name](
                    features[name], inputs, states[name]
                )
            outputs: dict[str, Tensor] = {}
            for name, torso in wanted.items():
                outputs |= named_outputs(name, self.heads[name](features[torso]))
        if MASK in inputs:
            allowed = inputs[MASK][..., -1]
            outputs[MASK] = allowed = allowed | ~allowed.any(dim=-1, keepdim=True)  # Padding.
            for name in filter(outputs.__contains__, _HEADS_OVER_ACTIONS):
                outputs[name] = outputs[name].masked_fill(~allowed, _FORBIDDEN)
        return outputs | (
            {HIDDEN_STATE: torch.stack(list(states.values()), dim=1)} if states else {}
        )

    def step(
        self, seen: Arrays, state: Arrays, heads: Collection[str] | None = None
    ) -> tuple[dict[str, Tensor], Arrays]:
        """One step of E environments: outputs [E, ...] on the CPU, and the next `initial_state`."""
        before = (
            torch.from_numpy(state[HIDDEN_STATE]).to(self.hardware.device) if self.cores else None
        )
        outputs = self(self.prepare_step(seen), before, heads)
        after = {HIDDEN_STATE: outputs.pop(HIDDEN_STATE).cpu().numpy()} if self.cores else {}
        return {name: values[0].cpu() for name, values in outputs.items()}, after
