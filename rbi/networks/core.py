"""The recurrent core: the LSTM between the encoder and the heads."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

from rbi.interfaces import ActionSpec, Tensors
from rbi.networks.capture import is_capturing
from rbi.networks.precision import in_float32
from rbi.networks.settings import NetworkSettings

_Unrolled = tuple[Tensor, Tensor, Tensor]
"""The outputs [T, B, H], and the last hidden and cell state, each [B, H]."""
_SATURATED = 1e4
"""A gate with this input is exactly 1 in float32, and with minus this exactly 0."""

# cuDNN has to copy the weights that `_in_one_call` extends, which costs less than further calls.
warnings.filterwarnings("ignore", "RNN module weights are not part of single", module=__name__)


class LstmCore(nn.Module):
    """An LSTM over the features, the last action and the last reward, as in R2D2.

    Its hidden state is reset to zero at the start of each episode. The output at an empty
    episode, which has no step and is only padding, is arbitrary.
    """

    _mark_weights: Tensor

    def __init__(self, size: int, actions: ActionSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self._actions, self._skip = actions, settings.lstm_skip
        self.lstm = nn.LSTM(size + actions.size + 1, settings.lstm)
        self.size = settings.lstm + size * settings.lstm_skip
        # A forget-gate bias of 1 lets the state, and its gradient, persist from the first update.
        self.lstm.get_parameter("bias_ih_l0").data.chunk(4)[1].add_(1)
        by_gate = _SATURATED * torch.tensor([[-1.0, -1], [-1, 1], [0, 0], [0, 0]])
        self.register_buffer(
            "_mark_weights", by_gate.repeat_interleave(settings.lstm, dim=0), persistent=False
        )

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
        hidden, cell = (state * ~first[0, :, None, None]).transpose(0, 1).contiguous()
        unroll = self._in_one_call if len(first) > 1 else self._without_resets
        if is_capturing() and first.is_cpu:
            unroll = self._step_by_step
        with in_float32(features):  # bfloat16's rounding errors would accumulate in the state.
            outputs, hidden, cell = unroll(inputs, first, hidden, cell)
        state = torch.stack([hidden, cell], dim=1)
        return torch.cat([outputs, features], dim=-1) if self._skip else outputs, state

    def _without_resets(
        self, inputs: Tensor, first: Tensor, hidden: Tensor, cell: Tensor
    ) -> _Unrolled:
        outputs, (hidden, cell) = self.lstm(inputs, (hidden[None], cell[None]))
        return outputs, hidden[0], cell[0]

    def _in_one_call(
        self, inputs: Tensor, first: Tensor, hidden: Tensor, cell: Tensor
    ) -> _Unrolled:
        """Unroll with one fused call, which knows no resets, by inserting a step before each.

        Two more inputs, with fixed weights, mark the inserted steps. One closes the input and the
        forget gate, which zeroes the state. The other closes the input gate and opens the forget
        gate, which keeps the cell through the steps that pad all sequences to one length.
        """
        time, batch, size = inputs.shape
        inserted = _resets(first).cumsum(dim=0)
        # A GPU would make the host wait for the true number. Resets are at least two steps apart.
        spare = int(inserted[-1].max()) if inputs.is_cpu else time // 2
        if not spare:
            return self._without_resets(inputs, first, hidden, cell)
        position = torch.arange(time, device=inputs.device)[:, None] + inserted
        window = torch.arange(batch, device=inputs.device)
        is_padding = torch.arange(time + spare, device=inputs.device)[:, None] > position[-1]
        marks = torch.stack([~is_padding, is_padding], dim=-1).float()
        longer = functional.pad(marks, [size, 0]).index_put(
            (position, window), functional.pad(inputs, [0, 2])
        )
        input_weight, *others = self.lstm.parameters()
        weights = [torch.cat([input_weight, self._mark_weights], dim=1), *others]
        outputs, _, cell = torch.lstm(
            *(longer, (hidden[None], cell[None]), weights),
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=False,
        )
        outputs = outputs[position, window]
        return outputs, outputs[-1], cell[0]

    def _step_by_step(
        self, inputs: Tensor, first: Tensor, hidden: Tensor, cell: Tensor
    ) -> _Unrolled:
        """Unroll in plain operations, which a compiler fuses better than it calls that kernel."""
        input_weight, hidden_weight, input_bias, hidden_bias = self.lstm.parameters()
        from_inputs, outputs = functional.linear(inputs, input_weight, input_bias + hidden_bias), []
        for gates, keeps in zip(from_inputs, ~_resets(first)[..., None], strict=True):
            gates = gates + functional.linear(hidden * keeps, hidden_weight)
            write, forget, candidate, read = gates.chunk(4, dim=-1)
            cell = forget.sigmoid() * cell * keeps + write.sigmoid() * candidate.tanh()
            outputs.append(hidden := read.sigmoid() * cell.tanh())
        return torch.stack(outputs), hidden, cell


def _resets(first: Tensor) -> Tensor:
    """Return where [T, B], after the first step, an episode starts that is not empty."""
    is_empty = functional.pad(first[2:], [0, 0, 0, 1])
    return functional.pad(first[1:] & ~is_empty, [0, 0, 1, 0])


def encoded_action(action: Tensor, spec: ActionSpec) -> Tensor:
    """Encode actions [T, B, ...] as floats [T, B, spec.size]: one-hot choices, clipped numbers."""
    if spec.kind == "Discrete":
        return _one_hot(action, spec.size)
    encoded = [_one_hot(action[..., part], size) for part, size in enumerate(spec.parts)]
    if spec.numbers:
        numbers = action[..., len(spec.parts) :]
        if spec.limits:
            pairs = zip(numbers.unbind(dim=-1), spec.limits, strict=True)
            encoded.append(torch.stack([one.clamp(*limits) for one, limits in pairs], dim=-1))
        else:
            encoded.append(numbers.clamp(-1, 1))
    return torch.cat(encoded, dim=-1).float()


def _one_hot(choice: Tensor, size: int) -> Tensor:
    """Like torch's `one_hot`, whose check of the range would keep a step from being compiled."""
    return (choice[..., None] == torch.arange(size, device=choice.device)).float()
