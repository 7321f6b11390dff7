import numpy as np
import pytest
import torch

from rbi.ops.returns import gae, vtrace
from rbi.ops.values import ValueTransform

GAMMA, LAMBDA = 0.9, 0.8


def naive_v_trace(reward, ends, valid, value, ratio, start):
    """The paper's sum, term by term. With all ratios at 1 it is GAE plus the value."""
    total, weight = value[start], 1.0
    for t in range(start, len(reward)):
        if not valid[t]:
            break
        following = 0 if ends[t] else value[t + 1]
        total += weight * min(1, ratio[t]) * (reward[t] + GAMMA * following - value[t])
        if ends[t]:
            break
        weight *= GAMMA * LAMBDA * min(1, ratio[t])
    return total


@pytest.mark.parametrize("off_policy", [False, True])
def test_gae_and_v_trace_match_naive_loops(off_policy):
    rng = np.random.default_rng(0)
    reward, value = rng.normal(size=(30, 8)), rng.normal(size=(31, 8))
    ends, valid = rng.random((30, 8)) < 0.1, rng.random((30, 8)) > 0.1
    ratio = rng.lognormal(size=(30, 8)) if off_policy else np.ones((30, 8))

    tensors = map(torch.tensor, (reward, ends, valid, value))
    if off_policy:
        advantage, target = vtrace(*tensors, GAMMA, LAMBDA, torch.tensor(ratio))
    else:
        advantage, target = gae(*tensors, GAMMA, LAMBDA)

    assert not advantage[~valid].any()
    for t, b in zip(*np.nonzero(valid), strict=True):
        column = [array[:, b] for array in (reward, ends, valid, value, ratio)]
        assert target[t, b].item() == pytest.approx(naive_v_trace(*column, t), abs=1e-6)
        later = LAMBDA * naive_v_trace(*column, t + 1) + (1 - LAMBDA) * value[t + 1, b]
        expected = reward[t, b] + GAMMA * (not ends[t, b]) * later - value[t, b]
        assert advantage[t, b].item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("eps", [1e-3, 1e-2])
def test_value_rescaling_is_the_textbooks_and_survives_float32(eps):
    x = np.concatenate([[0], np.logspace(-6, 6, 200), -np.logspace(-6, 6, 200)])
    scaled = ValueTransform(eps).forward(torch.tensor(x, dtype=torch.float32))
    np.testing.assert_allclose(scaled, np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + eps * x, rtol=1e-6)
    np.testing.assert_allclose(ValueTransform(eps).inverse(scaled), x, rtol=1e-6)
