"""Targets against values worked by hand, and policies against problems of known optimum."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from rbi.algorithms.common.transitions import n_step_returns
from rbi.algorithms.extension.training import Returns
from rbi.algorithms.registry import ACTOR_CRITICS
from rbi.errors import RbiError
from rbi.interfaces import Progress
from tests.support.building import config_of
from tests.support.commands import ENVS, train
from tests.support.continuous import Bare, steps


def td_target_of(algorithm, values, weights, batch):
    """With no hidden layer, a critic is `weight * action + bias`, and the actor is its bias."""
    bare = Bare(algorithm, {"network.hidden": [], "discount": 0.5} | values)
    state = {name: torch.zeros_like(value) for name, value in bare.trainer.state_dict().items()}
    for name, value in weights.items():
        state[name] += torch.tensor(value)
    bare.trainer.load_state_dict(state)
    next_inputs = {"observation": torch.zeros(1, len(batch.weight), 1)}
    returns = Returns(n_step_returns(batch, bare.settings), {}, {})
    target = bare.trainer.td_targets(returns, next_inputs, bare.settings).main
    return type(target)(*(part[0] for part in target))


TD3 = {
    "target_actor.heads.gaussian.output.bias": math.atanh(0.5),
    "target_critics.head.output.weight": [[[0.0], [8.0]], [[0.0], [-4.0]]],
    "target_critics.head.output.bias": [[[0.0]], [[9.0]]],
    "online.actor.heads.gaussian.output.bias": -1.0,
    "online.critics.head.output.bias": 100.0,
}


def test_the_target_of_td3_is_the_lower_target_critic_at_the_target_action():
    target = td_target_of("td3", {"critics.smoothing": 0}, TD3, steps([1, 1], [False, True]))
    assert target.mean.tolist() == pytest.approx([1 + 0.5 * min(8 * 0.5, 9 - 4 * 0.5), 1])


def test_the_noise_on_that_action_is_limited():
    values = {"critics.smoothing": 1e6, "critics.smoothing_limit": 0.4}
    target = td_target_of("td3", values, TD3, steps([1] * 50))
    # The action is 0.1 or 0.9, where the critics say 0.8 and 8.6, or 7.2 and 5.4.
    assert set(target.mean.double().round(decimals=4).tolist()) == {1.4, 3.7}


def test_the_target_of_tqc_is_truncated_and_holds_the_entropy():
    weights = {
        "target_critics.head.body.output.bias": [[[1.0, 5, 9]], [[2.0, 3, 4]]],
        "online.actor.heads.gaussian.layers.output.bias": [0.0, -10.0],
        "online.actor.heads.gaussian.log_temperature": math.log(0.1),
    }
    target = td_target_of(
        "tqc", {"value.atoms": 3, "critics.drop": 1}, weights, steps([1] * 20_000)
    )

    entropy = -10 + 0.5 * math.log(2 * math.pi * math.e)  # So narrow that tanh does not bend it.
    expected = [1 + 0.5 * (atom + 0.1 * entropy) for atom in (1, 2, 3, 4)]
    assert target.atoms.mean(dim=0).tolist() == pytest.approx(expected, abs=2e-3)


def trained_on_a_bandit(algorithm, values=()):
    """The one action pays 1 - 4(a - 0.4)², and ends the episode."""
    bare = Bare(algorithm, {"value.min": -10, "value.max": 2, "optimiser.lr": 5e-3, **dict(values)})
    for number in range(400):
        action = 2 * torch.rand(64) - 1
        batch = steps(1 - 4 * (action - 0.4) ** 2, True, action)
        metrics = bare.trainer.update(batch, Progress(0, number, number / 400)).metrics
    return bare, metrics


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ACTOR_CRITICS)
def test_each_finds_the_best_action_and_its_value(algorithm):
    output = trained_on_a_bandit(algorithm)[0].play("greedy")[0]
    assert output.action.item() == pytest.approx(0.4, abs=0.15)
    assert output.info["value"].item() == pytest.approx(1, abs=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian", "sde"])
def test_a_soft_policy_is_as_wide_as_its_temperature_says(kind):
    values = {"policy.kind": kind, "policy.sde_log_std": -2, "entropy.learn": False}
    bare, _ = trained_on_a_bandit("sac", values | {"entropy.temperature": 0.32})
    # In proportion to exp(Q / 0.32), which is a Gaussian of deviation 0.2.
    assert bare.actions(2000).std() == pytest.approx(0.2, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("target, rises", [(0.69, True), (-5, False)])
def test_the_temperature_moves_towards_the_entropy_that_is_wanted(target, rises):
    metrics = trained_on_a_bandit("sac", {"entropy.target": target})[1]
    assert (metrics["policy/temperature"] > 0.1) == rises


def test_td3_moves_its_policy_and_its_targets_at_every_second_update():
    trainer, moved = Bare("td3", {"target_rate": 0.25}).trainer, []
    for number in range(2):
        before = {name: value.clone() for name, value in trainer.state_dict().items()}
        trainer.update(steps([1, 2], action=[0.5, -0.5]), Progress(updates=number + 1))
        after = trainer.state_dict()
        names = [name for name in after if not torch.equal(before[name], after[name])]
        moved.append({name.removeprefix("online.").partition(".")[0] for name in names})

    assert moved[0] & {"critics", "actor", "target_critics", "target_actor"} == {"critics"}
    assert moved[1] >= {"critics", "actor", "target_critics", "target_actor"}
    target, online = (f"{one}critics.head.output.bias" for one in ("target_", "online."))
    torch.testing.assert_close(after[target], 0.75 * before[target] + 0.25 * after[online])


def test_priorities_are_the_td_errors_and_weights_scale_the_loss():
    values = {"replay.draw": "prioritised", "replay.weight_exponent": 0.5}
    batch = replace(steps([3, -1], True), weight=torch.tensor([1, 0.25]))
    trainer = Bare("ddpg", values | {"network.output_gain": 1e-9}).trainer
    update = trainer.update(batch, Progress())
    np.testing.assert_allclose(update.priorities, [3, 1], rtol=1e-5)
    assert update.metrics["loss/total"] == pytest.approx((4.5 + 0.5 * 0.5) / 2)


@pytest.mark.parametrize(
    "algorithm, values, words",
    [
        ("sac", {"network.lstm": 8}, "set env.stack"),
        ("td3", {"exploration.kinds": ["policy"]}, "can't explore by itself"),
        ("sac", {"critics.drop": 1}, "critics.drop=1 needs"),
        ("tqc", {"critics.drop": 25}, "more value.atoms"),
        ("sac", {"replay.draw": "fresh"}, "'prioritised' or 'uniform'"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(algorithm, values, words):
    with pytest.raises(RbiError, match=words):
        config_of(algorithm, values)


def test_actions_without_bounds_are_refused(capsys):
    assert train(algorithm="sac", game=f"{ENVS}:Unbounded") == 2
    assert "no finite bounds" in capsys.readouterr().err


def test_a_game_has_presets_of_its_own():
    def settings(game):
        values = config_of("tqc", game=game, preset="paper").values()
        return values["steps"], values["optimiser.lr"]

    assert settings("Pendulum-v1") == (20_000, 1e-3)
    assert settings("MountainCarContinuous-v0") == (1_000_000, 3e-4)
    walker = config_of("tqc", game="BipedalWalker-v3", preset="paper").values()
    assert (walker["policy.kind"], walker["discount"]) == ("sde", 0.98)


@pytest.mark.parametrize("cost, returns", [(0.1, True), (0.0, False)])
def test_a_cost_of_saturation_frees_a_policy_that_the_critic_cannot_move(cost, returns):
    bare = Bare("ddpg", {"network.hidden": [], "optimiser.lr": 0.1, "policy.saturation_cost": cost})
    bias = "actor.heads.gaussian.output.bias"
    bare.trainer.load_weights({**bare.trainer.weights(), bias: torch.tensor([12.0])})
    for update in range(200):
        bare.trainer.update(steps([0.0] * 4, True), Progress(updates=update))
    assert (bare.trainer.weights()[bias].item() < 2.5) == returns
