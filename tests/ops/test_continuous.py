import math

import pytest
import torch
from torch import distributions

from rbi.ops.continuous import lowest, pooled, smoothed, squashed_gaussian, truncated
from rbi.ops.distributional import ValueDistribution


def test_the_squashed_density_is_that_of_torch():
    generator = torch.Generator().manual_seed(0)
    mean, log_std, noise = torch.randn(3, 50, 4, dtype=torch.float64, generator=generator)
    log_std = 0.5 * log_std - 0.5

    action, log_density = squashed_gaussian(mean, log_std, noise)

    oracle = distributions.TransformedDistribution(
        distributions.Normal(mean, log_std.exp()), distributions.TanhTransform()
    )
    torch.testing.assert_close(log_density, oracle.log_prob(action).sum(dim=-1))


@pytest.mark.parametrize("place", [-1000.0, -20.0, 20.0, 1000.0])
def test_it_stays_finite_where_the_action_saturates(place):
    mean = torch.tensor([place], requires_grad=True)
    action, log_density = squashed_gaussian(mean, torch.zeros(1), torch.zeros(1))
    log_density.backward()

    assert action.abs() == 1
    # Far out, the slope of tanh is 4 * exp(-2|u|).
    expected = -0.5 * math.log(2 * math.pi) - math.log(4) + 2 * abs(place)
    assert log_density.item() == pytest.approx(expected)
    assert mean.grad == math.copysign(2, place)


def test_smoothing_limits_the_noise_and_then_the_action():
    found = smoothed(torch.tensor([0.0, 0.1, 0.9, -0.8]), torch.tensor([0.2, -3, 0.3, -3]), 0.5)
    assert found.tolist() == pytest.approx([0.2, -0.4, 1, -1])


# Two critics, two states, three atoms. The critics' means are 4 and 3, then 1 and 2.
CRITICS = ValueDistribution.uniform(
    torch.tensor([[[9.0, 1, 2], [1, 1, 1]], [[3, 2, 4], [0, 0, 6]]])
)


def test_the_lowest_critic_is_taken_whole():
    assert lowest(CRITICS).atoms.tolist() == [[3, 2, 4], [1, 1, 1]]


def test_pooling_weighs_the_critics_alike():
    assert pooled(CRITICS).mean.tolist() == pytest.approx([3.5, 1.5])


@pytest.mark.parametrize(
    "drop, kept", [(1, [[1, 2, 2, 3], [0, 0, 1, 1]]), (2, [[1, 2], [0, 0]])], ids=["one", "two"]
)
def test_truncation_drops_from_the_pool_and_not_from_each_critic(drop, kept):
    atoms, probs = truncated(CRITICS, drop)
    assert atoms.tolist() == kept
    assert (probs == 1 / len(kept[0])).all()
