import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import chisquare, entropy, kstest, norm, pearsonr

from rbi.algorithms.on_policy.actions import CategoricalPolicy, MixedPolicy
from rbi.algorithms.on_policy.rollout import Rollout
from rbi.interfaces import ActionSpec
from rbi.ops.losses import clipped_value_loss
from rbi.ops.returns import gae
from rbi.runs.packing import unpack
from tests.support.building import Bench

SB3 = json.loads(Path(__file__).with_name("sb3_ppo.json").read_text())
KINDS = [ActionSpec(4), ActionSpec(5, "MultiDiscrete", (2, 3)), ActionSpec(2, "Box")]
KINDS.append(ActionSpec(7, "Mixed", (2, 3)))


@pytest.mark.parametrize(
    "game, actions", [("CartPole-v1", ActionSpec(2)), ("Pendulum-v1", ActionSpec(1, "Box"))]
)
def test_loss_and_advantages_match_stable_baselines3(game, actions):
    recorded = {name: torch.tensor(values) for name, values in SB3[game].items()}
    batch = {name: values[:, None] for name, values in recorded.items() if values.ndim}
    valid = torch.ones(48, 1, dtype=torch.bool)
    # Its value loss has no factor of a half, and a weight of 0.5.
    bench = Bench("ppo", {"value_weight": 1, "entropy_weight": 0.02}, actions=actions)
    rollout = Rollout(
        inputs={},
        action=batch["action"],
        valid=valid,
        old_log_prob=batch["log_prob"],
        old_value=batch["old_value"][:-1],
        advantage=batch["advantage"],
        value_target=batch["target"],
    )

    found = gae(batch["reward"], batch["ends"], valid, batch["old_value"], 0.99, 0.95)
    trainer = bench.learner.trainer
    trainer._network, trainer._hooks.inputs = lambda *_: batch, lambda *_: {}
    loss, metrics = trainer.loss(None, rollout, bench.config.agent)

    torch.testing.assert_close(found, (batch["advantage"], batch["target"]), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(loss, recorded["loss"])
    assert 0.1 < metrics["policy/clipped"] == pytest.approx(recorded["clip_fraction"].item())


def test_a_clipped_value_gains_nothing_by_moving_further():
    value, old, target = torch.tensor([0.9, 0.1, -1.0]), torch.zeros(3), torch.ones(3)
    assert clipped_value_loss(value, old, target, 0.2).tolist() == pytest.approx([0.32, 0.405, 2.0])


def test_each_part_of_an_action_is_sampled_by_its_own_softmax():
    logits = np.array([0.5, -0.5, 1.0, 0.0, -1.0])
    outputs, choices = {"logits": torch.tensor(logits).expand(6000, 5)}, CategoricalPolicy(KINDS[1])
    action = choices.sample(outputs, np.random.default_rng(0))
    probs = np.outer(softmax(logits[:2]), softmax(logits[2:])).ravel()
    joint = (3 * action[:, 0] + action[:, 1]).numpy()
    assert chisquare(np.bincount(joint), 6000 * probs).pvalue > 0.01
    np.testing.assert_allclose(choices.log_prob_and_entropy(outputs, action)[0].exp(), probs[joint])


def test_a_mixed_action_has_the_density_and_entropy_of_its_independent_parts():
    logits, mean, std = np.array([0.5, -0.5, 1.0, 0.0, -1.0]), [0.3, -2.0], [0.5, 1.5]
    rows = {"logits": logits, "gaussian": np.r_[mean, np.log(std)]}
    outputs = {name: torch.tensor(row).float().expand(3000, -1) for name, row in rows.items()}
    policy, gaussians = MixedPolicy(KINDS[3], 0.0), norm(mean, std)
    first, second = softmax(logits[:2]), softmax(logits[2:])

    action = policy.sample(outputs, np.random.default_rng(0))
    log_prob, found_entropy = policy.log_prob_and_entropy(outputs, action)

    (i, j), numbers = action[:, :2].long().numpy().T, action[:, 2:].numpy()
    expected = np.log(first[i] * second[j]) + gaussians.logpdf(numbers).sum(axis=1)
    np.testing.assert_allclose(log_prob, expected, rtol=1e-5)
    total_entropy = entropy(first) + entropy(second) + gaussians.entropy().sum()
    np.testing.assert_allclose(found_entropy, total_entropy, rtol=1e-5)
    assert chisquare(np.bincount(3 * i + j), 3000 * np.outer(first, second).ravel()).pvalue > 0.01
    assert kstest(gaussians.cdf(numbers).ravel(), "uniform").pvalue > 0.01
    assert pearsonr(j, numbers[:, 0]).pvalue > 0.01
    assert policy.sample(outputs, None)[0].tolist() == pytest.approx([0, 0, *mean])


@pytest.mark.parametrize("actions", KINDS)
@pytest.mark.parametrize("lstm", [0, 32])
def test_with_frozen_weights_the_learner_finds_the_actors_log_probabilities(actions, lstm):
    values = {"batch": 60, "epochs": 1, "optimiser.lr": 1e-30, "env.stack": 3}
    values |= {"network.lstm": lstm, "network.normalise": "never", "network.output_gain": 3}
    bench = Bench("ppo", values | {"max_policy_lag": 9}, images=True, actions=actions)
    for chunk in bench.chunks(30, steps=2):
        bench.learner.add_chunk(chunk)
        if bench.learner.source.can_train:
            assert bench.learner.step()["policy/kl"] < 1e-10
    assert bench.learner.updates == 3


@pytest.mark.parametrize("normalise, images", [("running", False), ("warmup", True)])
def test_the_first_update_starts_at_a_ratio_of_one(normalise, images):
    values = {"batch": 60, "epochs": 1, "minibatches": 1, "network.output_gain": 3}
    bench = Bench("ppo", values | {"network.normalise": normalise}, images)
    for chunk in bench.chunks(2):
        bench.learner.add_chunk(chunk)
    assert bench.learner.step()["policy/kl"] < 1e-10
    assert bench.learner.trainer.weights()["network.inputs.0.moments.count"] == 60


@pytest.mark.parametrize("recurrent", [False, True])
def test_each_epoch_has_each_valid_step_once_in_a_new_order(recurrent):
    torch.manual_seed(0)
    number = torch.arange(40).reshape(5, 8)
    valid = (number % 7 > 0) & (torch.arange(8) != 2)
    per_step = dict.fromkeys(["action", "old_log_prob", "old_value", "advantage"], number)
    hidden_state = torch.arange(8) if recurrent else None
    rollout = Rollout(
        inputs={"x": number},
        valid=valid,
        value_target=number,
        hidden_state=hidden_state,
        **per_step,
    )
    minibatches = list(rollout.minibatches(epochs=2, count=3))
    assert len(minibatches) == 6
    epochs = [torch.cat([m.action[m.valid] for m in minibatches[i : i + 3]]) for i in (0, 3)]
    assert [sorted(epoch.tolist()) for epoch in epochs] == [number[valid].tolist()] * 2
    assert not torch.equal(*epochs)
    for minibatch in minibatches:
        assert torch.equal(minibatch.inputs["x"], minibatch.value_target)
        assert minibatch.valid.any(dim=0).all()
        assert not recurrent or torch.equal(minibatch.hidden_state, minibatch.action[0])
    assert len(list(rollout.minibatches(epochs=1, count=99))) == (7 if recurrent else valid.sum())


def test_an_update_that_is_asked_to_stop_takes_one_gradient_step():
    for should_stop, steps in [(lambda: False, 6), (lambda: True, 1)]:
        bench = Bench("ppo", {"batch": 30, "epochs": 2, "minibatches": 3})
        bench.learner.add_chunk(next(bench.chunks(1)))
        bench.learner.step(should_stop)
        state = bench.learner.trainer.state_dict()
        assert state["optimiser.heads.value.output.bias:step"] == steps


def test_the_normalisers_hold_the_moments_of_all_steps_and_are_saved():
    bench = Bench("ppo", {"batch": 30, "max_policy_lag": 9, "discount": 0.5})
    for chunk in bench.chunks(8):
        bench.learner.add_chunk(chunk)
        bench.learner.step()
    steps = [(episode, t) for episode, t in bench.envs.places.values() if t < len(episode.rewards)]
    returns = [np.polyval(episode.rewards[: t + 1], 0.5) for episode, t in steps]
    weights = unpack(bench.learner.weights()).arrays
    assert weights["returns.variance"] == pytest.approx(np.var(returns), rel=1e-4)
    labels = [episode.labels[t] for episode, t in steps]
    assert weights["network.inputs.0.moments.mean"] == pytest.approx(np.mean(labels))


@pytest.mark.parametrize("lstm", [0, 8])
def test_after_a_resume_the_next_update_is_that_of_an_unstopped_learner(lstm):
    bench = Bench("ppo", {"batch": 30, "max_policy_lag": 9, "network.lstm": lstm, "v_trace": True})
    bench.learner.add_chunk(next(bench.chunks(1)))
    bench.learner.step()
    state, (chunk,) = bench.learner.state(), bench.chunks(1, first_stream=10)
    bench.learner.add_chunk(chunk)
    expected = bench.learner.step()

    twin = bench.new_learner()
    twin.restore(unpack(state), [])
    twin.add_chunk(chunk)

    assert twin.step() == expected
    np.testing.assert_equal(unpack(twin.state()), unpack(bench.learner.state()))
