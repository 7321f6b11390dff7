"""Beyond the Rainbow. Its loss is Munchausen's on IQN, which test_munchausen.py checks."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.building import Bench, config_of


def test_only_the_residual_convolutions_have_a_spectral_norm_of_1():
    values = {
        "network.encoder": "impala",
        "network.impala_channels": [4],
        "network.convolutions": [],
    }
    network = Bench("btr", values, images=True).learner.trainer.trainer._online
    layers = [one for one in network.modules() if isinstance(one, nn.Conv2d)]
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.mul_(10)
    norms = [np.linalg.norm(one.weight.detach().flatten(1), ord=2) for one in layers]
    assert norms[0] > 3
    assert norms[1:] == pytest.approx([1] * 4, abs=0.05)


def test_the_paper_preset_has_the_published_rule():
    config = config_of("btr", game="pong", preset="paper").values()
    expected = {"munchausen.enabled": True, "value.kind": "implicit", "noisy": True, "n_step": 3}
    assert {key: config[key] for key in expected} == expected
    assert config["batch"] / config["replay_ratio"] == 64
    epsilon = config["schedule"]["exploration.epsilon"]
    for fraction, value in epsilon[:-2]:
        exact = 0.01 + 0.99 * np.exp(-fraction * config["steps"] / 2e6)
        assert value == pytest.approx(exact, abs=0.005)
