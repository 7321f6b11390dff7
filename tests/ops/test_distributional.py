"""The distributional losses against their papers' loops."""

import math

import numpy as np
import pytest
import torch

from rbi.ops.distributional import ValueDistribution, projected, quantile_loss


def algorithm_one(atoms, probs, low, high, count):
    """C51's own loop, with the case that it leaves out: a target on an atom."""
    found = np.zeros(count)
    for atom, mass in zip(atoms, probs, strict=True):
        place = (min(max(atom, low), high) - low) / ((high - low) / (count - 1))
        below, above = math.floor(place), math.ceil(place)
        found[below] += mass * (above - place + (below == above))
        found[above] += mass * (place - below)
    return found


def test_the_projection_is_that_of_the_paper():
    rng = np.random.default_rng(0)
    atoms, probs = rng.normal(0, 4, (20, 7)), rng.dirichlet(np.ones(7), 20)
    found = projected(ValueDistribution(torch.tensor(atoms), torch.tensor(probs)), -3, 5, 9)
    expected = [algorithm_one(*pair, -3, 5, 9) for pair in zip(atoms, probs, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("low, high, count", [(-10, 10, 51), (0, 1, 2), (-100, 100, 201)])
def test_a_target_on_an_atom_keeps_its_mass(low, high, count):
    grid = torch.linspace(low, high, count)
    found = projected(ValueDistribution.uniform(grid[:, None]), low, high, count)
    torch.testing.assert_close(found, torch.eye(count), atol=2e-5, rtol=0)
    torch.testing.assert_close(found.sum(dim=1), torch.ones(count), atol=1e-7, rtol=0)


def test_a_target_that_is_not_a_number_reaches_the_loss():
    assert projected(ValueDistribution.uniform(torch.tensor([torch.nan])), -1, 1, 3).isnan().any()


@pytest.mark.parametrize("kappa", [0.0, 0.5, 1.0])
def test_the_quantile_loss_is_that_of_the_paper(kappa):
    rng = np.random.default_rng(1)
    quantiles, fractions = rng.normal(size=4), rng.random(4)
    atoms, probs = rng.normal(size=6), rng.dirichlet(np.ones(6))

    def rho(error, tau):
        size = abs(error)
        size = size - kappa / 2 if size >= kappa else size**2 / (2 * kappa)
        return abs(tau - (error < 0)) * size

    expected = sum(
        mass * rho(atom - quantile, tau)
        for quantile, tau in zip(quantiles, fractions, strict=True)
        for atom, mass in zip(atoms, probs, strict=True)
    )
    target = ValueDistribution(torch.tensor(atoms), torch.tensor(probs))
    found = quantile_loss(torch.tensor(quantiles), torch.tensor(fractions), target, kappa)
    assert found.item() == pytest.approx(expected)


def test_a_policy_mixes_its_actions_distributions():
    returns = ValueDistribution(
        torch.tensor([[0.0, 2.0], [10.0, 20.0]]), torch.tensor([[0.5, 0.5], [0.9, 0.1]])
    )
    mixed = returns.mixture(torch.tensor([0.8, 0.2])).bellman_backup(
        torch.tensor(1.0), torch.tensor(0.5)
    )
    assert mixed.atoms.tolist() == [1, 2, 6, 11]
    assert mixed.probs.tolist() == pytest.approx([0.4, 0.4, 0.18, 0.02])
