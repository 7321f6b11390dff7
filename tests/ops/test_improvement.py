import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from scipy.special import softmax
from scipy.stats import entropy

from rbi.ops.distributions import kl_to_logits
from rbi.ops.improvement import max_reroute


@pytest.mark.parametrize("c_min, c_max", [(0.1, 2.0), (0.0, 1.5), (0.5, 1.0), (1.0, 1.0), (0, 50)])
def test_max_reroute_solves_its_linear_program(c_min, c_max):
    rng = np.random.default_rng(0)
    betas = rng.dirichlet(np.full(6, 0.5), size=30)
    betas[:10, 2] = 0
    betas /= betas.sum(axis=1, keepdims=True)
    qs = rng.normal(size=(30, 6))  # No ties, so each optimum is unique.

    pis = max_reroute(torch.tensor(betas), torch.tensor(qs), c_min, c_max)

    for beta, q, pi in zip(betas, qs, pis.numpy(), strict=True):
        best = linprog(-q, A_eq=np.ones((1, 6)), b_eq=[1], bounds=np.outer(beta, [c_min, c_max]))
        assert best.success
        np.testing.assert_allclose(pi, best.x, atol=1e-6)


def test_kl_matches_scipy_where_pi_has_zeros():
    pi, logits = np.array([0.0, 0.3, 0.7]), np.array([2.0, -1.0, 0.5])
    found = kl_to_logits(torch.tensor(pi), torch.tensor(logits))
    assert found.item() == pytest.approx(entropy(pi, softmax(logits)))
