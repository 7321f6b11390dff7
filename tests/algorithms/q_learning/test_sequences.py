"""Recurrent Q-learners: the learner's unroll against what the actor computed, step by step."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq

from rbi.algorithms.q_learning.sequences import unroll
from rbi.interfaces import Progress
from rbi.runtime.common.weights import to_tensors
from tests.support.building import Bench


def recorded(algorithm, burn_in, values=(), end_chance=0.08):
    """A filled learner, and the action values that the actor computed for each observation."""
    sequence = {"sequence.length": 6, "sequence.overlap": 2, "sequence.burn_in": burn_in}
    others = {"batch": 200, "n_step": 2, "env.stack": 2, "discount": 0.9, "loss": "squared"}
    bench = Bench(algorithm, sequence | others | dict(values), images=True)
    bench.envs.end_chance, q_at, act = end_chance, {}, bench.policy.act

    def spy(seen, state):
        decision = act(seen, state)
        labels = bench.envs.labels_of(seen["observation"])[:, -1]
        q_at.update(zip(labels.tolist(), decision.info["q"], strict=True))
        return decision

    bench.policy.act = spy
    for chunk in bench.chunks(12, steps=5):
        bench.learner.add_chunk(chunk)
    batch = bench.learner.source.replay.sample().batch
    labels = bench.envs.labels_of(batch["observation"])[burn_in:, :, -1]
    return bench, q_at, to_tensors(batch), labels


@pytest.mark.parametrize("algorithm, shared", [("r2d2", True), ("rbi_rnn", False)])
@pytest.mark.parametrize("burn_in, lstm", [(0, 8), (3, 64), (9, 64)])
def test_the_unroll_reproduces_the_actors_outputs(algorithm, shared, burn_in, lstm):
    values = {"network.shared_torso": shared, "network.lstm": lstm, "network.lstm_skip": False}
    bench, q_at, batch, labels = recorded(algorithm, burn_in, values)
    network, window = bench.learner.trainer._online, bench.algorithm.batch_spec

    _, outputs = unroll(network, network.prepare(batch), batch["state"], window)

    valid = batch["valid"].numpy()
    assert not valid.all()
    expected = [q_at[label] for label in labels[:-1][valid]]
    np.testing.assert_allclose(outputs["q"][valid], expected, atol=1e-5)
    _, forgetful = unroll(network, network.prepare(batch), 0 * batch["state"], window)
    assert not np.allclose(forgetful["q"][valid], expected, atol=1e-5)


def h(x):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 1e-3 * x


def test_loss_and_priorities_are_those_of_r2d2():
    bench, q_at, batch, labels = recorded("r2d2", burn_in=3)
    update = bench.learner.trainer.update(batch, Progress())

    def error(label):
        story, t = bench.envs.places[label]
        last, total, discount = min(t + 2, len(story.rewards)), 0.0, 1.0
        for k in range(t, last):
            total += discount * story.rewards[k]
            discount *= 0 if story.ends[k] else 0.9
        if discount:
            best = q_at[story.labels[last]].max()  # The two networks are still the same.
            total += discount * brentq(lambda x: h(x) - best, -1e3, 1e3)
        return abs(h(total) - q_at[label][story.actions[t]])

    checked = 0
    for b, valid in enumerate(batch["valid"][:6].T.numpy()):
        try:
            errors = [error(label) for label in labels[:6, b][valid]]
        except KeyError:  # The actor never valued the last observation of a time-out.
            continue
        expected = 0.9 * max(errors) + 0.1 * np.mean(errors)
        assert update.priorities[b].item() == pytest.approx(expected, abs=1e-4)
        assert batch["priority"][b].item() == pytest.approx(expected, abs=1e-4)
        checked += not valid.all()
    assert checked > 10


def test_burn_in_gets_no_gradient():
    bench, _, batch, _ = recorded("r2d2", burn_in=3, end_chance=0)
    network = bench.learner.trainer._online
    inputs = network.prepare(batch)
    pixels, state = inputs["observation"].requires_grad_(), batch["state"].requires_grad_()
    unroll(network, inputs, state, bench.algorithm.batch_spec)[0]["q"].sum().backward()
    assert pixels.grad.flatten(1).any(dim=1).tolist() == [False] * 3 + [True] * 6 + [False] * 3
    assert state.grad is None


@pytest.mark.parametrize("algorithm", ["r2d2", "rbi_rnn"])
def test_padding_changes_no_weight_and_no_priority(algorithm):
    outcomes = []
    for spoil in (False, True):
        bench, _, batch, _ = recorded(algorithm, burn_in=3)
        if spoil:
            padding = ~batch["valid"]
            batch["reward"][padding], batch["action"][padding] = 1e3, 3
            batch.get("pi", batch["reward"].clone())[padding] = 0.25
        update = bench.learner.trainer.update(batch, Progress())
        outcomes.append((update.priorities, dict(bench.learner.trainer.state_dict())))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_the_shortest_episodes_are_all_trained_on():
    bench, _, batch, labels = recorded("r2d2", burn_in=3, end_chance=0.5)
    trained = set(labels[:6][batch["valid"][:6]])
    for _ in range(20):
        more = bench.learner.source.replay.sample().batch
        trained |= set(bench.envs.labels_of(more["observation"])[3:9, :, -1][more["valid"][:6]])
    acted = [label for label, (story, t) in bench.envs.places.items() if t < len(story.rewards)]
    assert set(acted[:-30]) <= trained  # The newest windows are not complete.
