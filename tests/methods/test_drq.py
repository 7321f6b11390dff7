"""DrQ's augmentation, and its update."""

import itertools

import numpy as np
import pytest
import torch

from rbi.methods.drq import DrQ
from tests.support.building import config_of
from tests.support.q_oracle import Oracle, assert_update


class WithoutTargetNetwork(Oracle):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.target = self.online


def test_the_update_is_that_of_the_equations():
    values = {"target_every": 1, "n_step": 10, "replay.draw": "prioritised"}
    assert_update("drq", values, WithoutTargetNetwork)


def test_each_image_is_cropped_at_its_own_place_from_the_padded_one():
    torch.manual_seed(0)
    image = np.arange(2 * 5 * 7, dtype=np.float32).reshape(2, 5, 7)
    padded = np.pad(image, [(0, 0), (2, 2), (2, 2)], mode="edge")
    corners = itertools.product(range(5), repeat=2)
    expected = {padded[:, y : y + 5, x : x + 7].tobytes() for y, x in corners}
    drq = DrQ(config_of("drq", {"drq.shift": 2, "drq.intensity": 0.0}).agent)
    crops = drq.change_inputs(torch.tensor(image).expand(1, 400, -1, -1, -1))[0]
    assert {crop.numpy().tobytes() for crop in crops} == expected


def test_each_image_gets_its_own_intensity_and_a_vector_none():
    torch.manual_seed(0)
    drq = DrQ(config_of("drq", {"drq.intensity": 0.1}).agent)
    factor = drq.change_inputs(torch.ones(2, 2000, 2, 6, 6)).flatten(2)
    assert (factor == factor[..., :1]).all()
    assert (factor.min().item(), factor.max().item()) == pytest.approx((0.8, 1.2))
    assert factor.std().item() == pytest.approx(0.1 * 0.959, rel=0.03)  # A normal clipped at 2.
    assert drq.change_inputs(torch.ones(2, 3, 4)).eq(1).all()


@pytest.mark.parametrize("shift, count", [(0, 1), (1, 9)])
def test_the_shift_follows_its_setting(shift, count):
    torch.manual_seed(0)
    drq = DrQ(config_of("drq", {"drq.intensity": 0, "drq.shift": shift}).agent)
    images = drq.change_inputs(torch.arange(16.0).view(4, 4).expand(2, 100, 1, 4, 4))
    assert len(images.flatten(0, 1).unique(dim=0)) == count


@pytest.mark.parametrize("game, shift", [("pong", 4), ("minatar/breakout", 0)])
def test_small_grids_are_not_shifted(game, shift):
    assert config_of("drq", game=game).values()["drq.shift"] == shift
