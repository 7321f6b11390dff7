"""`value.scale`: the statistic, and that learning does not depend on the units of the rewards."""

import statistics
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from rbi.interfaces import Progress
from rbi.networks.scaled_head import ScaledHead
from rbi.ops.values import ValueTransform
from tests.support.building import config_of
from tests.support.continuous import Bare
from tests.support.hooks import subclass
from tests.support.learners import small_bench, update
from tests.support.oracle import SGD

AUTO = {"value.scale": "auto"}


def scale_after(*groups):
    head = ScaledHead(nn.Identity(), ValueTransform())
    for rewards in groups:
        head.observe(torch.tensor(rewards, dtype=torch.float32))
    return head.scale.item()


def scales_of(trainer):
    return [value.item() for name, value in trainer.state_dict().items() if name.endswith(".scale")]


def test_the_scale_is_the_geometric_mean_of_the_sizes_that_are_not_zero():
    expected = statistics.geometric_mean([0.5, 3, 7, 0.2, 11])
    assert scale_after([0.5, 0, -3], [0], [], [7, -0.2, 11]) == pytest.approx(expected)


def test_the_scale_is_one_until_there_is_a_reward():
    assert scale_after([0, 0], []) == 1


def test_no_reward_is_more_than_a_hundred_scales():
    assert scale_after([-50], [0.001] * 99) == pytest.approx(0.5)


def test_the_scale_follows_the_clipped_rewards_of_steps_that_were_taken():
    trainer = Bare("sac", AUTO | {"reward.clip": 8.0}).trainer
    rows = {"reward": np.float32([5, 2, -90]), "first": np.array([True, False, False])}
    rows |= {name: np.zeros(3, bool) for name in ("terminated", "life_lost")}
    trainer.observe(rows | {"observation": np.zeros((3, 1))}, Progress())
    assert scales_of(trainer) == pytest.approx([4, 4])  # Online and target.


def trained(algorithm, values, factor):
    """The parameters and the last metrics after a few updates on rewards times `factor`."""
    values = SGD | {"replay.draw": "uniform", "replay_ratio": 0.5} | values
    bench = small_bench(algorithm, values | {"optimiser.lr": 0.01})
    step = bench.envs.step
    bench.envs.step = lambda action: replace(one := step(action), reward=one.reward * factor)
    metrics = [update(bench) for _ in range(4)][-1]
    weights = bench.learner.trainer.weights()
    statistic = ("log_size", "largest", ".scale")
    return {name: one for name, one in weights.items() if not name.endswith(statistic)}, metrics


@pytest.mark.parametrize("factor", [0.001, 1000])
@pytest.mark.parametrize(
    "algorithm, values",
    [
        *((name, {}) for name in ("ape", "rbi", "qr", "iqn", "td3", "sac", "tqc")),
        ("ape", {"rescale_values": True}),
    ],
)
def test_the_same_weights_are_learnt_in_any_units(algorithm, values, factor):
    expected, plain = trained(algorithm, values | AUTO, 1)
    weights, metrics = trained(algorithm, values | AUTO, factor)
    torch.testing.assert_close(weights, expected, rtol=1e-3, atol=1e-5)
    assert metrics["loss/total"] == pytest.approx(plain["loss/total"], rel=1e-3)
    if not values:
        assert metrics["value/q"] == pytest.approx(factor * plain["value/q"], rel=1e-3)


@pytest.mark.parametrize("algorithm", ["rbi", "sac"])
def test_without_the_setting_the_units_matter(algorithm):
    losses = [trained(algorithm, {"value.scale": "none"}, x)[1]["loss/total"] for x in (1, 1000)]
    assert losses[1] > 10 * losses[0]


def test_a_method_that_changes_rewards_keeps_a_scale_of_one_and_is_told(caplog):
    caplog.set_level("INFO")
    method = subclass("ape", change_rewards=lambda self, steps: steps.reward + 100)
    bench = small_bench(f"{method.__module__}:{method.__name__}", AUTO, base="ape")
    update(bench)
    assert set(scales_of(bench.learner.trainer)) == {1}
    assert "so value.scale has no effect" in caplog.text


def test_a_categorical_q_is_warned_that_it_keeps_its_range(caplog):
    config_of("qr", AUTO)
    assert not caplog.messages
    config_of("c51", AUTO)
    assert "value.scale has no effect on a categorical Q" in caplog.text


@pytest.mark.parametrize("version, scale, reanalyse", [(1, "none", 0), (2, "auto", 1)])
def test_a_config_of_release_0_3_gets_no_later_option(version, scale, reanalyse):
    values = config_of("rbi", {"env.version": version}).values()
    assert (values["value.scale"], values["rbi.reanalyse"]) == (scale, reanalyse)
