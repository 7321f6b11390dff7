"""Each way to unroll the LSTM, against torch's single cell with a reset written out."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch

from rbi.interfaces import ActionSpec
from rbi.networks.capture import capturing
from rbi.networks.core import LstmCore
from rbi.networks.settings import NetworkSettings
from tests.support.pretend_gpu import pretend_gpu

STARTS = ["x..x.x..x", ".........", ".x.x.x.x.", "..x...xxx", "........x"]
"""For each sequence, the times at which an episode starts. Two in a row make an empty one."""


def unrolled_by_hand(core, inputs, first, state):
    cell = torch.nn.LSTMCell(inputs.shape[-1], state.shape[-1])
    weights = dict(zip(dict(cell.named_parameters()), core.lstm.parameters(), strict=True))
    outputs, ends = [], []
    for sequence, starts, pair in zip(inputs.unbind(1), first.T, state, strict=True):
        outputs.append([])
        for step, is_start in zip(sequence, starts, strict=True):
            before = tuple(torch.zeros(2, state.shape[-1]) if is_start else pair)
            pair = torch.func.functional_call(cell, weights, (step, before))
            outputs[-1].append(pair[0])
        ends.append(torch.stack(pair))
    return torch.stack([torch.stack(one) for one in outputs], dim=1), torch.stack(ends)


@pytest.mark.parametrize("context", [nullcontext, capturing, pretend_gpu])
def test_outputs_state_and_gradients_restart_with_each_episode(context):
    torch.manual_seed(0)
    core = LstmCore(3, ActionSpec(2), NetworkSettings(lstm=5))
    first = torch.tensor([[sign == "x" for sign in row] for row in STARTS]).T
    features, state = torch.randn(*first.shape, 3), torch.randn(len(STARTS), 2, 5)
    side = {"first": first, "last_action": first.int(), "last_reward": torch.zeros(first.shape)}
    inputs = torch.cat([features, torch.stack([~first, first, first & False], dim=-1)], dim=-1)
    is_empty = first & torch.cat([first[1:], torch.zeros_like(first[:1])])

    def summary(outputs, last):
        outputs = outputs[~is_empty]
        gradients = torch.autograd.grad(outputs.sin().sum() + last.sum(), [*core.parameters()])
        return outputs, last, gradients

    expected = summary(*unrolled_by_hand(core, inputs, first, state))
    device = "cuda" if context is pretend_gpu else "cpu"
    with context(), mock.patch.object(torch, "lstm", wraps=torch.lstm) as fused:
        side = {name: values.to(device) for name, values in side.items()}
        found = core.to(device)(features.to(device), side, state.to(device))
    torch.testing.assert_close(summary(*found), expected)
    assert fused.call_count == (context is not capturing)
