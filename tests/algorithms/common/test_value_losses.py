"""Each kind of value head, with R2D2's rescaling between its own units and the rewards'."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.value_losses import VALUE_KINDS, ValueSettings
from rbi.ops.distributional import ValueDistribution
from rbi.ops.values import ValueTransform

OUTPUTS = np.array([[0.5, -1.0, 2.0], [1.5, 0.2, 2.5]])
"""Three numbers for each of two actions."""
GRID = np.array([-2.0, 1.0, 4.0])
TARGET = ValueDistribution(torch.tensor([[[8.0]]]), torch.ones(1, 1, 1))


def h(x):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 0.1 * x


@np.vectorize
def h_inverse(y):
    return brentq(lambda x: h(x) - y, -1e3, 1e3)


class Fixed(nn.Module):
    def forward(self, features):
        return torch.tensor(OUTPUTS, dtype=torch.float32).flatten().expand(1, 1, -1)


def head_outputs(kind):
    settings = ValueSettings(kind=kind, atoms=3, min=-2, max=4, huber=0)
    values = VALUE_KINDS[kind](settings, ValueTransform(0.1), "huber")
    found = values.head(lambda atoms: Fixed(), 1)(torch.zeros(1, 1, 1))
    return values, {f"q/{name}".rstrip("/"): tensor for name, tensor in found.items()}


def test_a_categorical_head_has_its_grid_in_the_networks_units():
    values, outputs = head_outputs("categorical")
    probs = softmax(OUTPUTS, axis=1)
    returns = values.distribution(outputs)
    np.testing.assert_allclose(returns.atoms[0, 0], [h_inverse(GRID)] * 2, rtol=1e-5)
    np.testing.assert_allclose(returns.probs[0, 0], probs, rtol=1e-5)
    np.testing.assert_allclose(outputs["q"][0, 0], h(probs @ h_inverse(GRID)), rtol=1e-5)
    # h(8) = 2.8 lies 0.6 of the way from the second atom to the third.
    loss = values.loss(outputs, torch.tensor([[1]]), TARGET)
    assert loss.item() == pytest.approx(entropy([0, 0.4, 0.6], probs[1]), rel=1e-4)


def test_a_quantile_head_has_its_atoms_in_the_networks_units():
    values, outputs = head_outputs("quantile")
    returns = values.distribution(outputs)
    np.testing.assert_allclose(returns.atoms[0, 0], h_inverse(OUTPUTS), rtol=1e-5)
    np.testing.assert_allclose(outputs["q"][0, 0], h(h_inverse(OUTPUTS).mean(axis=1)), rtol=1e-5)
    loss = values.loss(outputs, torch.tensor([[1]]), TARGET)
    assert loss.item() == pytest.approx((2.8 - OUTPUTS[1]) @ [1 / 6, 3 / 6, 5 / 6], rel=1e-4)


def test_a_target_network_is_frozen_and_copies_the_buffers():
    online = nn.BatchNorm1d(1)
    target = TargetNetwork(online)
    online(torch.tensor([[1.0], [5.0]]))
    target.update(0.5)
    assert target.network.running_mean == online.running_mean != 0
    assert not (target.network.weight.requires_grad or target.network.training)


def test_a_grid_must_have_a_width():
    with pytest.raises(ValueError, match="is not below"):
        ValueSettings(min=1, max=1)
