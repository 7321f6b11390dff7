"""Edge cases of the losses. tests/algorithms/*/test_update.py checks them within whole updates."""

import pytest
import torch

from rbi.ops import losses


@pytest.mark.parametrize(
    "valid, expected",
    [
        ([1, 1, 0], [-(0.5**0.5), 0.5**0.5, 5 * 0.5**0.5]),
        ([0, 1, 0], [1, 3, 7]),
        ([1, 1, 1], [(x - 11 / 3) / (28 / 3) ** 0.5 for x in (1, 3, 7)]),
    ],
)
def test_advantages_are_standardised_by_the_valid_ones(valid, expected):
    found = losses.standardised(torch.tensor([1.0, 3, 7]), torch.tensor(valid).bool())
    assert found.tolist() == pytest.approx(expected)


def test_equal_advantages_become_zeros():
    assert losses.standardised(torch.ones(4), torch.ones(4).bool()).tolist() == [0] * 4


def test_a_sequences_priority_comes_from_its_valid_steps_alone():
    priority = torch.tensor([[1.0, 9, 9], [3, 4, 9], [9, 9, 9]])
    valid = torch.tensor([[1, 0, 0], [1, 1, 0], [0, 0, 0]]).bool()
    assert losses.sequence_priority(priority, valid, 0.75).tolist() == [2.75, 4, 0]


def test_the_clipped_value_loss_is_the_larger_of_the_two_errors():
    value, old = torch.tensor([3.0, -1.0, 3.0, 1.1]), torch.ones(4)
    target = torch.tensor([4.0, -2.0, 0.0, 2.0])
    found = losses.clipped_value_loss(value, old, target, 0.5)
    assert found.tolist() == pytest.approx([2.5**2 / 2, 2.5**2 / 2, 3**2 / 2, 0.9**2 / 2])


def test_the_smaller_priority_divides_by_the_size_of_a_value_beyond_1():
    value = torch.tensor([-4.0, -0.5, 0, 4])
    assert losses.smaller_priority(torch.full((4,), -2.0), value, 0).tolist() == [0.5, 2, 2, 0.5]
