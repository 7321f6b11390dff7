import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from scipy.special import softmax
from scipy.stats import entropy

import rbi
from rbi.ops.distributions import kl_to_logits
from scripts import bandits

STEPS = ["reroute", "tv", "ppo", "kl", "greedy"]
_rng = np.random.default_rng(0)
BETAS = _rng.dirichlet(np.full(6, 0.5), size=30)
BETAS[:10, 2] = 0
BETAS /= BETAS.sum(axis=1, keepdims=True)
QS = _rng.normal(size=(30, 6))  # No ties, so each optimum is unique.


def cases(*step, **settings):
    return zip(BETAS, QS, rbi.improve(BETAS, QS, *step, **settings), strict=True)


def solve(gains, **constraints):
    """The linear program's best pi, and its optimum. Helping variables follow pi's six."""
    sums_to_one = {"A_eq": [[1] * 6 + [0] * (len(gains) - 6)], "b_eq": [1]}
    best = linprog(-np.asarray(gains), **sums_to_one, **constraints)
    assert best.success
    return best.x[:6], -best.fun


@pytest.mark.parametrize("c_min, c_max", [(0.1, 2.0), (0.0, 1.5), (0.5, 1.0), (1.0, 1.0), (0, 50)])
def test_reroute_solves_its_linear_program(c_min, c_max):
    for beta, q, pi in cases(c_min=c_min, c_max=c_max):
        best, _ = solve(q, bounds=np.outer(beta, [c_min, c_max]))
        np.testing.assert_allclose(pi, best, atol=1e-6)


@pytest.mark.parametrize("delta", [0, 0.05, 0.25, 0.9, 1])
def test_total_variation_solves_its_linear_program(delta):
    eye = np.eye(6)
    gaps = np.block([[eye, -eye], [-eye, -eye], [np.zeros(6), np.full(6, 0.5)]])
    for beta, q, pi in cases("tv", delta=delta):
        best, _ = solve([*q, *np.zeros(6)], A_ub=gaps, b_ub=[*beta, *-beta, delta])
        np.testing.assert_allclose(pi, best, atol=1e-6)


@pytest.mark.parametrize(
    "beta, q, expected",
    [
        ([0.1, 0.2, 0.3, 0.4], [3, 2, 0, -1], [0.7, 0.3, 0, 0]),  # The best takes what is left.
        ([0.1, 0.5, 0.3, 0.1], [1, 3, 2, -20], [0, 0.75, 0.25, 0]),  # Nothing is left for some.
        ([0.5, 0.5, 0.0, 0.0], [1, 0, 2, -1], [0.75, 0, 0.25, 0]),
    ],
)
def test_max_ppo_by_hand(beta, q, expected):
    np.testing.assert_allclose(rbi.improve(beta, q, "ppo", epsilon=0.5), expected, atol=1e-12)


@pytest.mark.parametrize("epsilon", [0.1, 0.5])
def test_max_ppo_reaches_the_best_clipped_objective(epsilon):
    for beta, q, pi in cases("ppo", epsilon=epsilon):
        advantage = q - beta @ q
        clipped = advantage * beta * (1 + epsilon * np.sign(advantage))
        _, optimum = solve(
            [0] * 6 + [1] * 6,
            A_ub=np.hstack([-np.diag(advantage), np.eye(6)]),
            b_ub=np.zeros(6),
            bounds=[(0, 1)] * 6 + [(None, most) for most in clipped],
        )
        assert np.minimum(advantage * pi, clipped).sum() == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("temperature", [0.1, 1, 30])
def test_forward_kl_and_greedy_match_their_closed_forms(temperature):
    for beta, q, pi in cases("kl", temperature=temperature, c_greedy=0.2):
        tilted = beta * np.exp((q - beta @ q) / temperature)
        np.testing.assert_allclose(pi, 0.8 * tilted / tilted.sum() + 0.2 * (q == q.max()))
    np.testing.assert_array_equal(rbi.improve(BETAS, QS, "greedy"), np.eye(6)[QS.argmax(axis=1)])


@pytest.mark.parametrize("step", STEPS)
def test_every_step_is_batched_and_improves_on_beta_by_q(step):
    qs = torch.tensor(np.stack([QS, 1e6 * QS, 0 * QS]), dtype=torch.float32)
    pis = rbi.improve(torch.tensor(BETAS, dtype=torch.float32), qs, step)
    assert (pis.shape, pis.dtype, bool((pis >= 0).all())) == ((3, 30, 6), torch.float32, True)
    np.testing.assert_allclose(pis.sum(dim=-1), 1, atol=1e-5)
    np.testing.assert_allclose(pis[0, 17], rbi.improve(BETAS[17], QS[17], step), atol=1e-5)
    assert (((pis[0].numpy() - BETAS) * QS).sum(axis=1) > 0).all()


@pytest.mark.parametrize(
    "beta, q, more, message",
    [
        ([0.5, 0.5], [0, 1], {"step": "rerout"}, "Did you mean reroute"),
        ([0.5, 0.5], [0, 1], {"c_max": 0.5}, "not valid bounds.*c_max to 1 or more"),
        ([0.5, 0.5], [0, 1], {"temperature": 0}, "temperature: Input should be greater"),
        ([0.5, 0.5], [0, 1, 2], {}, "last axis"),
        ([1.0], [0, 1], {}, "last axis"),
        ([0.2, 0.2], [0, 1], {}, "sum to 1"),
        ([[0.5, 0.5]] * 2, [[0, 1]] * 3, {}, "broadcast"),
        ([2.0, -1.0], [0, 1], {}, "softmax"),
        ([0.5, np.nan], [0, 1], {}, "softmax"),
        ([0.5, 0.5], [0, -np.inf], {}, "finite"),
    ],
)
def test_wrong_input_to_a_step_is_explained(beta, q, more, message):
    with pytest.raises(rbi.RbiError, match=message):
        rbi.improve(beta, q, **more)


@pytest.mark.parametrize("batch, expected", [(10, -0.344), (100, -0.841)])
@pytest.mark.parametrize("step", ["greedy", "reroute (0, 2)"])
def test_the_first_bandit_meets_its_closed_form(batch, expected, step):
    deviations, rng = np.array([1, 10]), np.random.default_rng(0)
    found = bandits.regret_of_a_step(
        np.array([0.5]), deviations, batch, bandits.ONE_STEP[step], rng
    )
    assert found == pytest.approx([expected], abs=0.015)
    assert bandits.regret_of_greedy(0.5, deviations, batch) == pytest.approx(expected, abs=5e-4)


def test_kl_matches_scipy_where_pi_has_zeros():
    pi, logits = np.array([0.0, 0.3, 0.7]), np.array([2.0, -1.0, 0.5])
    found = kl_to_logits(torch.tensor(pi), torch.tensor(logits))
    assert found.item() == pytest.approx(entropy(pi, softmax(logits)))


def test_a_step_takes_a_tensor_beside_a_list_and_keeps_its_gradient():
    beta = torch.tensor([0.502, 0.502], requires_grad=True)
    pi = rbi.improve(beta, [0.0, 1.0], c_min=1, c_max=1)
    assert pi.requires_grad
    assert pi.tolist() == pytest.approx([0.5, 0.5])


def test_forward_kl_is_exact_where_the_values_are_large_beside_the_temperature():
    beta, q = torch.tensor([0.3, 0.6, 0.1]), torch.tensor([1e6, 1e6, 0])
    assert rbi.improve(beta, q, "kl", temperature=0.01, c_greedy=0).tolist() == pytest.approx(
        [1 / 3, 2 / 3, 0]
    )


def test_among_equal_values_the_first_actions_get_the_probability():
    pi = rbi.improve(np.full(100, 0.01), np.zeros(100), c_min=0, c_max=2, c_greedy=0)
    np.testing.assert_allclose(pi, [0.02] * 50 + [0] * 50, atol=1e-12)


def rows_with_counts():
    rng = np.random.default_rng(0)
    shape = (40, 5)
    return rng.dirichlet(np.ones(5), 40), rng.normal(size=shape), rng.integers(30, size=shape) * 1.0


def test_spibb_solves_its_linear_program():
    rows = rows_with_counts()
    rows[2][0] = 0
    pis = rbi.improve(*rows[:2], "spibb", counts=rows[2], least_count=10)
    for beta, q, counts, pi in zip(*rows, pis, strict=True):
        bounds = [(b, b) if n < 10 else (0, 1) for b, n in zip(beta, counts, strict=True)]
        best = linprog(-q, A_eq=np.ones((1, 5)), b_eq=[1], bounds=bounds)
        np.testing.assert_allclose(pi, best.x, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("budget", [0.0, 0.02, 0.2, 5.0])
def test_soft_spibb_solves_its_linear_program(budget, dtype):
    rows = rows_with_counts()
    beta, q = (torch.tensor(one, dtype=dtype) for one in rows[:2])
    pis = rbi.improve(beta, q, "soft_spibb", counts=rows[2], budget=budget).numpy()
    for beta, q, counts, pi in zip(*rows, pis, strict=True):
        # The variables are what each action gains, and what it loses.
        cost = np.tile(1 / np.sqrt(np.maximum(counts, 1)), 2)
        bounds = [(0, most) for most in np.concatenate([np.ones(5), beta]) * np.tile(counts > 0, 2)]
        change = linprog(
            np.concatenate([-q, q]), [cost], [budget], [[1] * 5 + [-1] * 5], [0], bounds
        ).x
        np.testing.assert_allclose(pi, beta + change[:5] - change[5:], atol=1e-4)


def test_bcq_is_greedy_among_the_likely_actions():
    beta, q, _ = rows_with_counts()
    for one, values, pi in zip(beta, q, rbi.improve(beta, q, "bcq", threshold=0.4), strict=True):
        likely = [action for action in range(5) if one[action] / max(one) >= 0.4]
        assert pi.tolist() == np.eye(5)[max(likely, key=values.__getitem__)].tolist()


@pytest.mark.parametrize("counts", [None, [1, 2, 3], [-1, 2]])
def test_a_counting_step_needs_counts(counts):
    with pytest.raises(rbi.RbiError, match="needs counts"):
        rbi.improve([0.5, 0.5], [0, 1], "spibb", counts=counts)
