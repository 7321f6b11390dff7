"""How actor-critics explore."""

import numpy as np
import pytest
import torch
from scipy import stats

from rbi.interfaces import Progress
from tests.support.continuous import Bare, steps


def correlation(actions):
    centred = actions - actions.mean(axis=0)
    return (centred[1:] * centred[:-1]).mean(axis=0) / centred.var(axis=0)


def test_each_kind_of_noise_gets_all_the_scales():
    values = {"exploration.kinds": ["gaussian", "ou"], "exploration.ou_pull": 0.3}
    values |= {"exploration.scale": 0.2, "exploration.lowest_share": 1 / 16}
    actions = Bare("ddpg", values).actions(4, 3000)
    assert actions.std(axis=0) == pytest.approx([0.1, 0.025] * 2, rel=0.08)
    assert correlation(actions) == pytest.approx([0, 0, 0.7, 0.7], abs=0.06)


def test_correlated_noise_starts_anew_with_each_episode():
    actions = Bare("ddpg", {"exploration.kinds": ["ou"]}).actions(1, 1000, length=1)
    assert correlation(actions) == pytest.approx([0], abs=0.1)


@pytest.mark.parametrize("algorithm", ["td3", "sac"])
def test_before_the_first_update_actions_are_uniform(algorithm):
    (actions,) = Bare(algorithm).actions(2000, updates=0)
    assert stats.kstest(actions, stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_a_share_of_the_actions_is_random():
    values = {"exploration.scale": 0, "exploration.random_share": 0.3}
    (actions,) = Bare("ddpg", values).actions(2000)
    assert (actions != np.median(actions)).mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(
    "algorithm, values, changes",
    [
        ("sac", {"policy.kind": "sde", "exploration.sde_steps": 4}, [4, 6, 10]),
        ("ddpg", {"exploration.kinds": ["parameter"]}, [6]),
    ],
)
def test_noise_that_is_kept_gives_one_state_one_action(algorithm, values, changes):
    actions = Bare(algorithm, values).actions(3, 12, length=6)
    assert len(set(actions[0])) == 3
    for own in actions.T:
        assert (np.flatnonzero(np.diff(own)) + 1).tolist() == changes


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.02, 0.1])
def test_noise_on_the_weights_adapts_until_it_moves_the_actions_by_its_scale(scale):
    values = {"exploration.kinds": ["parameter"], "exploration.scale": scale}
    bare = Bare("ddpg", values | {"exploration.lowest_share": 1, "optimiser.lr": 1e-12})
    bare.trainer.load_weights({**bare.trainer.weights(), "noise_gain": torch.tensor(0.02)})
    plain = bare.play("greedy")[0].action.item()
    assert np.median(abs(bare.actions(200) - plain)) < scale / 4

    for _ in range(600):
        bare.trainer.update(steps([0]), Progress())

    assert np.median(abs(bare.actions(200) - plain)) == pytest.approx(scale, rel=0.3)
