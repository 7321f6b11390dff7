"""The recurrent core."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from rbi.interfaces import ActionSpec, Tensors
from rbi.networks.settings import NetworkSettings


class LstmCore(nn.Module):
    """An LSTM over features, the last action and the last reward, reset at each episode's start."""

    def __init__(self, size: int, actions: ActionSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self._actions, self._skip = actions, settings.lstm_skip
        self.lstm = nn.LSTM(size + actions.size + 1, settings.lstm)
        self.size = settings.lstm + size * settings.lstm_skip
        # An open forget gate lets a memory, and its gradient, last from the first update on.
        self.lstm.get_parameter("bias_ih_l0").data.chunk(4)[1].add_(1)

    def forward(self, features: Tensor, seen: Tensors, state: Tensor) -> tuple[Tensor, Tensor]:
        """Features [T, B, D] and a state [B, 2, H] to outputs [T, B, size] and the next state."""
        features, first = features.float(), seen["first"]
        action = encoded_action(seen["last_action"], self._actions)
        inputs = torch.cat([features, action, seen["last_reward"].tanh()[..., None]], dim=-1)
        # One fused call runs from each reset, in any of the B windows, to the next.
        resets = (first[1:].any(dim=1).nonzero()[:, 0] + 1).tolist()
        first, pieces = first.to(features.device, non_blocking=True), []
        # Rounding to bfloat16 would add up in the state.
        with torch.autocast(features.device.type, enabled=False):
            for start, end in itertools.pairwise([0, *resets, len(inputs)]):
                hidden, cell = (state * ~first[start, :, None, None]).transpose(0, 1).contiguous()
                piece, (hidden, cell) = self.lstm(inputs[start:end], (hidden[None], cell[None]))
                state = torch.stack([hidden[0], cell[0]], dim=1)
                pieces.append(piece)
        outputs = torch.cat(pieces)
        return torch.cat([outputs, features], dim=-1) if self._skip else outputs, state


def encoded_action(action: Tensor, spec: ActionSpec) -> Tensor:
    """Actions [T, B, ...] as numbers [T, B, spec.size]."""
    if spec.kind == "Box":
        return action.clamp(-1, 1)
    choices = action.long().reshape(*action.shape[:2], -1).unbind(dim=-1)
    pairs = zip(choices, spec.parts or [spec.size], strict=True)
    return torch.cat([functional.one_hot(one, size) for one, size in pairs], dim=-1).float()
