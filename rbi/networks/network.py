"""The network that all algorithms use: preprocessing, encoders, optional LSTMs and named heads.

Tensors are time-major, [T, B, ...], even where there is no LSTM.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from rbi.errors import RbiError
from rbi.interfaces import HIDDEN_STATE, MASK, Array, Arrays, Hardware, Spaces, Tensors
from rbi.networks.core import LstmCore
from rbi.networks.encoders import Encoder
from rbi.networks.inputs import Input, interleaved
from rbi.networks.joint_actions import JointActions
from rbi.networks.precision import computing_on
from rbi.networks.settings import NetworkSettings
from rbi.ops.augmentation import random_shift

HeadFactory = Callable[[int, NetworkSettings], nn.Module]
"""Builds a head from the size of its input features. A head returns a tensor or a dict of tensors.
In the network's outputs, the key "" becomes `head` and any other `head/key`."""

SHARED = "shared"
"""The name of the torso when all heads share one."""
FEATURES = "features"
"""The output that holds what the first head read, if the network `gives_features`."""
_GROUP_OF_MODULE = {"torsos": "encoder", "cores": "lstm"}
_GROUP_OF_HEAD = {"logits": "policy", "gaussian": "policy", "q": "value", "value": "value"}
_HEADS_OVER_ACTIONS = ("q", "logits")
_MASKED_VALUE = -1e9
"""The Q-value or logit of a masked action. It is finite, so that multiplying it by the action's
probability of exactly 0 gives 0 and not NaN."""
_Values = TypeVar("_Values", Tensor, Array)


def head_parts(result: _Values | dict[str, _Values]) -> dict[str, _Values]:
    """Return what a head returned as a dict, in which a lone tensor has the key ""."""
    return result if isinstance(result, dict) else {"": result}


def named_outputs(head: str, result: _Values | dict[str, _Values]) -> dict[str, _Values]:
    """Return a head's outputs under their full names, `head` and `head/key`."""
    parts = head_parts(result)
    return {f"{head}/{part}" if part else head: values for part, values in parts.items()}


class Network(nn.Module):
    """Maps observations to the outputs of named heads, such as "q", "logits" and "value".

    A *torso* is an `Encoder`. The heads share one if `settings.shared_torso` is set, and otherwise
    each has its own. With `settings.lstm`, each torso is followed by its own LSTM (its *core*).

    To train, call `prepare` and then the network. To act, call `step`.
    """

    spaces: Spaces
    """The environment's spaces."""
    input_shapes: dict[str, tuple[int, ...]]
    """The shape of each part of the observation as an input: (C, H, W) or (D,)."""

    def __init__(
        self,
        spaces: Spaces,
        stack: int,
        settings: NetworkSettings,
        heads: Mapping[str, HeadFactory],
        hardware: Hardware,
        joint: JointActions | None = None,
    ) -> None:
        """Build the network. Give `joint` if "q" and "logits" have an output per joint action."""
        super().__init__()
        self._joint, self.spaces, self.gives_features = joint, spaces, False
        self.hardware, self._state_size = hardware, settings.lstm
        self._inputs = _inputs(spaces, stack, settings)
        # Not a ModuleDict: the user's names may hold characters that module names may not.
        self.inputs = nn.ModuleList(self._inputs.values())
        self._side_inputs = [MASK] if spaces.actions.masked else []
        self._side_inputs += ["first", "last_action", "last_reward"] if settings.lstm else []

        self.input_shapes = {name: part.shape for name, part in self._inputs.items()}
        shapes = list(self.input_shapes.values())
        self.torso_of = {name: SHARED if settings.shared_torso else name for name in heads}
        torsos = {name: Encoder(shapes, settings) for name in dict.fromkeys(self.torso_of.values())}
        cores = {
            name: LstmCore(torso.size, spaces.actions, settings)
            for name, torso in torsos.items()
            if settings.lstm
        }
        sizes = {head: (cores or torsos)[torso].size for head, torso in self.torso_of.items()}
        self.feature_sizes = sizes
        self.torsos, self.cores = nn.ModuleDict(torsos), nn.ModuleDict(cores)
        self.heads = nn.ModuleDict(
            {name: head(sizes[name], settings) for name, head in heads.items()}
        )
        self.to(hardware.device)

    @property
    def torso(self) -> Encoder:
        """The encoder of the first head, such as "q"."""
        return cast(Encoder, next(iter(self.torsos.values())))

    @property
    def action_count(self) -> int:
        """The number of actions, as `Algorithm.heads` is given it."""
        return self._joint.count if self._joint else self.spaces.actions.size

    @property
    def feature_size(self) -> int:
        """The number of features that each head reads."""
        return next(iter(self.feature_sizes.values()))

    @staticmethod
    def parameter_groups(parameter: str) -> list[str]:
        """Return the parameter groups to which a named parameter belongs.

        They are "encoder" or "lstm", and "policy" or "value" if it serves only that head.
        """
        kind, owner, *_ = parameter.split(".")
        return [part for part in (_GROUP_OF_MODULE.get(kind), _GROUP_OF_HEAD.get(owner)) if part]

    def initial_state(self, count: int) -> Arrays:
        """Return a zero hidden state [E, torsos, 2, H] in a dict; without an LSTM, no entry."""
        shape = (count, len(self.cores), 2, self._state_size)
        return {HIDDEN_STATE: np.zeros(shape, np.float32)} if self.cores else {}

    def observe(self, rows: Arrays) -> None:
        """Update the normalisation statistics with raw observations [N, *shape]."""
        for name, part in self._inputs.items():
            if part.moments is not None:
                part.moments.add(rows[name])

    def select_inputs(self, batch: Tensors) -> dict[str, Tensor]:
        """Return the fields of a batch that this network reads, each [T, B, ...].

        Images are laid out as `prepare` needs them, so that minibatches of them are quick.
        """
        images = [name for name, part in self._inputs.items() if part.is_image]
        selected = {name: batch[name] for name in (*self._inputs, *self._side_inputs)}
        return selected | {name: interleaved(batch[name]) for name in images}

    def prepare(
        self, obs: Tensors, shift: int = 0, generator: torch.Generator | None = None
    ) -> dict[str, Tensor]:
        """Convert raw observations [T, B, *shape, stack] to the inputs of `forward`.

        A target network can share the result. With `shift`, images are augmented by a random shift
        of up to that many pixels each way.
        """
        inputs = self.select_inputs(obs)
        for name, part in self._inputs.items():
            inputs[name] = part(inputs[name], self.hardware.dtype)
            if shift and part.is_image:
                inputs[name] = random_shift(inputs[name], shift, generator)
        return inputs

    def prepare_step(self, obs: Arrays) -> dict[str, Tensor]:
        """Convert one step's observations [E, ...] to inputs [1, E, ...] on the device."""
        device, names = self.hardware.device, (*self._inputs, *self._side_inputs)
        return self.prepare({name: torch.from_numpy(obs[name][None]).to(device) for name in names})

    def encode(self, inputs: Tensors) -> Tensor:
        """Return the output [T, B, F] of `torso` before its hidden layers, such as a CNN's."""
        with computing_on(self.hardware):
            return self.torso.encode([inputs[name] for name in self._inputs]).float()

    def forward(
        self, inputs: Tensors, state: Tensor | None = None, heads: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """Return the outputs [T, B, ...] of the named `heads`, or of all heads.

        With an LSTM, pass the hidden state [B, torsos, 2, H] as `state`. The outputs then include
        the hidden state after the last step. With an action mask, Q-values and logits are masked,
        and the outputs include the mask [T, B, A].
        """
        torso_of_head = {name: self.torso_of[name] for name in heads or self.heads}
        parts = [inputs[name] for name in self._inputs]
        states = {} if state is None else dict(zip(self.cores, state.unbind(1), strict=True))
        with computing_on(self.hardware):
            torsos = dict.fromkeys(torso_of_head.values())
            features = {name: self.torsos[name](parts) for name in torsos}
            if self.cores:
                for name in torsos:
                    core = self.cores[name]
                    features[name], states[name] = core(features[name], inputs, states[name])
            outputs = (
                {FEATURES: next(iter(features.values())).float()} if self.gives_features else {}
            )
            for name, torso in torso_of_head.items():
                outputs |= named_outputs(name, self.heads[name](features[torso]))
        if MASK in inputs:
            outputs = self.masked(outputs, inputs[MASK])
        if states:
            outputs[HIDDEN_STATE] = torch.stack(list(states.values()), dim=1)
        return outputs

    def masked(self, outputs: Tensors, masks: Tensor) -> dict[str, Tensor]:
        """Apply the newest of `masks` [..., choices, stack] to the outputs, and add it to them."""
        allowed = self._joint.mask(masks[..., -1]) if self._joint else masks[..., -1]
        # Padding has a mask of all zeros. Allow every action there.
        allowed = allowed | ~allowed.any(dim=-1, keepdim=True)
        names = filter(outputs.__contains__, _HEADS_OVER_ACTIONS)
        changed = {name: outputs[name].masked_fill(~allowed, _MASKED_VALUE) for name in names}
        return {**outputs, **changed, MASK: allowed}

    def run_step(self, obs: Tensors, hidden_state: Tensor | None) -> dict[str, Tensor]:
        """Return the outputs [E, ...] for raw observations [1, E, ...], and any next `state`."""
        outputs = self(self.prepare(obs), hidden_state)
        return {name: v if name == HIDDEN_STATE else v[0] for name, v in outputs.items()}

    def step(
        self, obs: Arrays, state: Arrays, heads: Collection[str] | None = None
    ) -> tuple[dict[str, Tensor], Arrays]:
        """Run one step of E environments.

        Returns:
            The outputs [E, ...] on the CPU, and the next hidden state, shaped like `initial_state`.
        """
        device = self.hardware.device
        hidden_state = torch.from_numpy(state[HIDDEN_STATE]).to(device) if self.cores else None
        outputs = self(self.prepare_step(obs), hidden_state, heads)
        next_state = {HIDDEN_STATE: outputs.pop(HIDDEN_STATE).cpu().numpy()} if self.cores else {}
        return {name: values[0].cpu() for name, values in outputs.items()}, next_state


def _inputs(spaces: Spaces, stack: int, settings: NetworkSettings) -> dict[str, Input]:
    """Return the preprocessing of each part of the observation."""
    shapes = [spec.shape for spec in spaces.observations.values()]
    if settings.board and not any(map(settings.is_board, shapes)):
        raise RbiError(
            f"network.board = {list(settings.board)} is for a vector of "
            f"{math.prod(settings.board):,} values, but the parts of the observation have the "
            f"shapes {[list(shape) for shape in shapes]}. Correct it, or set it to []."
        )
    inputs = {}
    for name, spec in spaces.observations.items():
        board = settings.board if settings.is_board(spec.shape) else ()
        inputs[name] = Input(spec, stack, settings.normalise, settings.pixel_gain, board)
    return inputs
