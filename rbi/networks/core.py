"""The recurrent core: the LSTM between the encoder and the heads."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from rbi.interfaces import ActionSpec, Tensors
from rbi.networks.settings import NetworkSettings


class LstmCore(nn.Module):
    """An LSTM over the features, the last action and the last reward, as in R2D2.

    Its hidden state is reset to zero at the start of each episode.
    """

    def __init__(self, size: int, actions: ActionSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self._actions, self._skip = actions, settings.lstm_skip
        self.lstm = nn.LSTM(size + actions.size + 1, settings.lstm)
        self.size = settings.lstm + size * settings.lstm_skip
        # A forget-gate bias of 1 lets the state, and its gradient, persist from the first update.
        self.lstm.get_parameter("bias_ih_l0").data.chunk(4)[1].add_(1)

    def forward(
        self, features: Tensor, side_inputs: Tensors, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Unroll the LSTM over `features` [T, B, D] from the hidden state `state` [B, 2, H].

        `side_inputs` holds `first`, `last_action` and `last_reward`, each [T, B, ...].

        Returns:
            The outputs [T, B, size], and the hidden state after the last step.
        """
        features, first = features.float(), side_inputs["first"]
        action = encoded_action(side_inputs["last_action"], self._actions)
        inputs = torch.cat([features, action, side_inputs["last_reward"].tanh()[..., None]], dim=-1)
        # Split time wherever any of the B sequences resets, and run each piece in one fused call.
        resets = (first[1:].any(dim=1).nonzero()[:, 0] + 1).tolist() if len(first) > 1 else []
        first, pieces = first.to(features.device, non_blocking=True), []
        # Use float32: bfloat16's rounding errors would accumulate in the hidden state.
        with torch.autocast(features.device.type, enabled=False):
            for start, end in itertools.pairwise([0, *resets, len(inputs)]):
                hidden, cell = (state * ~first[start, :, None, None]).transpose(0, 1).contiguous()
                piece, (hidden, cell) = self.lstm(inputs[start:end], (hidden[None], cell[None]))
                state = torch.stack([hidden[0], cell[0]], dim=1)
                pieces.append(piece)
        outputs = torch.cat(pieces)
        return torch.cat([outputs, features], dim=-1) if self._skip else outputs, state


def encoded_action(action: Tensor, spec: ActionSpec) -> Tensor:
    """Encode actions [T, B, ...] as floats [T, B, spec.size]: one-hot choices, clipped numbers."""
    if spec.kind == "Discrete":
        return functional.one_hot(action.long(), spec.size).float()
    encoded = [
        functional.one_hot(action[..., part].long(), size) for part, size in enumerate(spec.parts)
    ]
    if spec.numbers:
        numbers = action[..., len(spec.parts) :]
        encoded.append(
            numbers.clamp(*numbers.new_tensor(spec.limits).T)
            if spec.limits
            else numbers.clamp(-1, 1)
        )
    return torch.cat(encoded, dim=-1).float()
