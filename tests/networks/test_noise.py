import math

import numpy as np
import pytest
import torch

from rbi.interfaces import EXPLORE, Progress
from rbi.networks.noise import NoisyLinear, sampling
from tests.support.building import FLOAT32, Bench


def test_the_noise_has_the_factorised_variance_and_is_off_without_a_generator():
    layer, x = NoisyLinear(4, 3, scale=0.5), torch.tensor([1.0, -2.0, 0.0, 2.0])
    with torch.no_grad():
        with sampling(True, torch.Generator().manual_seed(0)):
            noisy = layer(x.expand(1, 40_000, 4))[0]
        plain = layer(x[None, None])[0, 0]
    torch.testing.assert_close(plain, layer.weight @ x + layer.bias)
    torch.testing.assert_close(noisy.mean(dim=0), plain, atol=0.02, rtol=0)
    size = math.sqrt(2 / math.pi)  # The variance of sign(e) * sqrt(|e|).
    variance = 0.25**2 * size * (9 * size + 1)
    assert noisy.var(dim=0).tolist() == pytest.approx([variance] * 3, rel=0.05)


@pytest.mark.parametrize("mode, varies", [(EXPLORE, True), ("greedy", False)])
def test_noise_explores_in_actors_and_not_in_evaluation(mode, varies):
    bench = Bench("rainbow", {"exploration.decay_steps": 0})
    policy = bench.algorithm.policy(mode, FLOAT32, np.random.default_rng(0))
    policy.load(bench.learner.trainer.weights(), Progress())
    obs = {"observation": np.ones((64, 1, 1), np.float32), "first": np.ones(64, bool)}
    obs |= {"last_action": np.zeros(64, np.int32), "last_reward": np.zeros(64, np.float32)}
    action = policy.act(obs, policy.initial_state(np.full(64, 0.5))).action
    assert (len(set(action)) > 1) == varies
