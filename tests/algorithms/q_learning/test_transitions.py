"""The trainers' losses against the published formulas, worked sample by sample."""

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from scipy.special import softmax
from scipy.stats import entropy

from rbi.algorithms.common.tensor_dict import strip_prefix
from rbi.interfaces import Progress
from rbi.runtime.common.weights import to_tensors
from tests.support.building import Bench

PLAIN = {
    "batch": 32,
    "n_step": 3,
    "discount": 0.9,
    "loss": "squared",
    "reward.clip": 1.0,
    "network.layer_norm": False,
    "replay.warmup": 0,
    "optimiser.lr": 0.01,
}


def forward(weights, label):
    """Q and beta of the small network, in numpy."""

    def linear(name, x):
        return weights[f"{name}.weight"].numpy() @ x + weights[f"{name}.bias"].numpy()

    features = np.maximum(linear("torsos.shared.hidden.0", np.array([float(label)])), 0)
    if "heads.q.output.bias" in weights:
        return linear("heads.q.output", features), None
    advantage = linear("heads.q.advantage.output", features)
    q = linear("heads.q.value.output", features) + advantage - advantage.mean()
    has_policy = "heads.logits.output.bias" in weights
    return q, softmax(linear("heads.logits.output", features)) if has_policy else None


def reroute(q, beta):
    bounds = np.outer(beta, [0.1, 2])
    pi = linprog(-q, A_eq=np.ones((1, 4)), b_eq=[1], bounds=bounds, options={"presolve": False}).x
    return 0.9 * pi + 0.1 * np.eye(4)[q.argmax()]


def double_q(online, target, stored):
    return target[0][online[0].argmax()]


@pytest.mark.parametrize(
    "algorithm, values, value_of",
    [
        ("ape", {}, double_q),
        ("ape", {"double": False, "dueling": False}, lambda _, target, __: target[0].max()),
        ("rbi", {"rbi.target_policy": "network"}, lambda _, target, __: target[1] @ target[0]),
        ("rbi", {"rbi.target_policy": "rerouted"}, lambda _, t, __: reroute(*t) @ t[0]),
        (
            "rbi",
            {"rbi.target_policy": "stored"},
            lambda _, t, pi: (reroute(*t) if pi is None else pi) @ t[0],
        ),
    ],
)
def test_the_loss_is_the_published_one(algorithm, values, value_of):
    bench = Bench(algorithm, PLAIN | values)
    learner = bench.learner
    for chunk in bench.chunks(3):
        learner.add_chunk(chunk)
    for _ in range(5):  # So that the online and the target network differ.
        learner.step()
    state = {name: value.clone() for name, value in learner.trainer.state_dict().items()}
    online, target = strip_prefix(state, "online"), strip_prefix(state, "target")
    batch = learner.source.replay.sample().batch

    update = learner.trainer.update(to_tensors(batch), learner.progress)

    errors, losses = [], []
    for i, label in enumerate(batch["observation"][0].ravel().astype(int)):
        story, t = bench.envs.places[label]
        last, total, discount = min(t + 3, len(story.rewards)), 0.0, 1.0
        for k in range(t, last):
            total += discount * np.clip(story.rewards[k], -1, 1)
            discount *= 0 if story.ends[k] else 0.9

        stored = batch["pi"][last - t, i] if "pi" in batch and last < len(story.rewards) else None
        later = story.labels[last]
        total += discount * value_of(forward(online, later), forward(target, later), stored)
        q, beta = forward(online, label)
        errors.append(abs(total - q[story.actions[t]]))
        policy_loss = 0 if beta is None else 0.02 * entropy(batch["pi"][0, i], beta)
        losses.append(batch["weight"][i] ** 0.4 * (errors[-1] ** 2 / 2 + policy_loss))
    np.testing.assert_allclose(update.priorities, errors, rtol=1e-3, atol=1e-4)
    assert update.metrics["loss/total"].item() == pytest.approx(np.mean(losses), rel=1e-3)


@pytest.mark.parametrize(
    "algorithm, values", [("ape", {}), ("rbi", {"rbi.target_policy": "stored"})]
)
def test_first_priorities_are_the_learners_own_with_the_same_weights(algorithm, values):
    bench = Bench(algorithm, PLAIN | values | {"batch": 256})
    for chunk in bench.chunks(6, steps=4):
        bench.learner.add_chunk(chunk)
    batch = bench.learner.source.replay.sample().batch
    update = bench.learner.trainer.update(to_tensors(batch), Progress())
    # An actor has no values for the last observation of an episode that timed out.
    exact = batch["valid"].all(axis=0) | batch["terminated"][0]
    assert exact.sum() > 100
    np.testing.assert_allclose(batch["priority"][exact], update.priorities[exact], 1e-3, 1e-4)


def test_rbi_stores_the_rerouted_policy_without_exploration():
    bench = Bench("rbi", PLAIN)
    (chunk,) = bench.chunks(1)
    for row in np.flatnonzero(~chunk["first"]):
        q, beta = forward(bench.learner.trainer.weights(), chunk["observation"][row - 1].item())
        np.testing.assert_allclose(chunk["pi"][row], reroute(q, beta), atol=1e-5)


def test_a_loss_that_is_not_a_number_leaves_the_weights_alone():
    bench = Bench("ape", PLAIN)
    bench.learner.add_chunk(next(bench.chunks(1)))
    trainer, batch = bench.learner.trainer, to_tensors(bench.learner.source.replay.sample().batch)
    before = {name: value.clone() for name, value in trainer.weights().items()}
    batch["reward"][0, 0] = torch.nan
    trainer.update(batch, Progress())
    torch.testing.assert_close(dict(trainer.weights()), before, rtol=0, atol=0)


def test_actors_get_the_moving_average_of_the_weights_and_a_resume_keeps_it():
    bench, name = Bench("ape", PLAIN | {"average_over": 4}), "torsos.shared.hidden.0.weight"
    learner, seen = bench.learner, []
    learner.add_chunk(next(bench.chunks(1)))
    for _ in range(6):
        learner.step()
        seen.append(learner.trainer.state_dict()[f"online.{name}"].numpy().copy())
    expected = 0.75**2 * np.mean(seen[:4], axis=0) + 0.75 * 0.25 * seen[4] + 0.25 * seen[5]
    np.testing.assert_allclose(learner.trainer.weights()[name], expected, atol=1e-6)

    state = learner.trainer.state_dict()
    unaveraged = {key: value for key, value in state.items() if not key.startswith("average.")}
    for span, saved, wanted in [
        (4, state, expected),
        (1, state, seen[5]),
        (4, unaveraged, seen[5]),
    ]:
        resumed = Bench("ape", PLAIN | {"average_over": span}).learner.trainer
        resumed.load_state_dict(saved)
        np.testing.assert_allclose(resumed.weights()[name], wanted, atol=1e-6)
