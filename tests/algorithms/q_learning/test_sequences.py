"""Recurrent Q-learners: the learner's unroll against what the actor computed, step by step."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rbi.algorithms.q_learning.batch import burn_in, unroll
from rbi.interfaces import Progress
from tests.support.building import Bench, batch_of
from tests.support.learners import small_bench, update


def recorded(algorithm, burn_in, values=(), end_probability=0.08):
    """A filled learner, and the action values that the actor computed for each observation."""
    sequence = {"sequence.length": 6, "sequence.overlap": 2, "sequence.burn_in": burn_in}
    others = {"batch": 200, "n_step": 2, "env.stack": 2, "discount": 0.9, "loss": "squared"}
    others |= {"value.scale": "none", "network.normalise": "never"}
    bench = Bench(algorithm, sequence | others | dict(values), images=True)
    bench.envs.end_probability, q_at, act = end_probability, {}, bench.policy.act

    def spy(obs, state):
        output = act(obs, state)
        labels = bench.envs.labels_of(obs["observation"])[:, -1]
        q_at.update(zip(labels.tolist(), output.info["q"], strict=True))
        return output

    bench.policy.act = spy
    for chunk in bench.chunks(12, steps=5):
        bench.learner.add_chunk(chunk)
    batch = bench.learner.source.replay.sample().batch
    labels = bench.envs.labels_of(batch["observation"])[burn_in:, :, -1]
    return bench, q_at, batch, labels


@pytest.mark.parametrize("algorithm, shared", [("r2d2", True), ("rbi_rnn", False)])
@pytest.mark.parametrize("burn_in_steps, lstm", [(0, 8), (3, 64), (9, 64)])
def test_the_unroll_reproduces_the_actors_outputs(algorithm, shared, burn_in_steps, lstm):
    values = {"network.shared_torso": shared, "network.lstm": lstm, "network.lstm_skip": False}
    bench, q_at, batch, labels = recorded(algorithm, burn_in_steps, values)
    trainer, valid = bench.learner.trainer, batch["valid"][:6]
    data = trainer._preprocess(batch_of(batch), bench.config.agent)

    def q_values(data):
        outputs, _ = unroll(trainer._online, data, burn_in(trainer._online, data), with_next=False)
        return outputs["q"].detach()[valid]

    assert not valid.all()
    expected = [q_at[label] for label in labels[:6][valid]]
    np.testing.assert_allclose(q_values(data), expected, atol=1e-5)
    forgetful = replace(data, raw=replace(data.raw, hidden_state=0 * data.raw.hidden_state))
    assert not np.allclose(q_values(forgetful), expected, atol=1e-5)


@pytest.mark.parametrize(
    "algorithm, values",
    [("r2d2", {}), ("rbi_rnn", {}), ("rbi_rnn", {"rbi.policy_weighting": "value_gap"})],
)
def test_padding_changes_no_weight_and_no_priority(algorithm, values):
    outcomes = []
    for spoil in (False, True):
        bench, _, batch, _ = recorded(algorithm, burn_in=3, values=values)
        if spoil:
            padding = ~batch["valid"]
            batch["reward"][padding], batch["action"][padding] = 1e3, 3
            batch.get("pi", batch["reward"].copy())[padding] = 100
        update = bench.learner.trainer.update(batch_of(batch), Progress())
        outcomes.append((update.priorities, dict(bench.learner.trainer.state_dict())))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_the_shortest_episodes_are_all_trained_on():
    bench, _, batch, labels = recorded("r2d2", burn_in=3, end_probability=0.5)
    trained = set(labels[:6][batch["valid"][:6]])
    for _ in range(20):
        more = bench.learner.source.replay.sample().batch
        trained |= set(bench.envs.labels_of(more["observation"])[3:9, :, -1][more["valid"][:6]])
    acted = [label for label, (episode, t) in bench.envs.places.items() if t < len(episode.rewards)]
    assert set(acted[:-30]) <= trained  # The newest windows are not complete.


def test_each_frame_of_a_batch_of_sequences_is_decompressed_once():
    bench = small_bench("r2d2", {"env.stack": 4}, images=True)
    update(bench)
    stacks = bench.learner.source.replay.sample_compressed()[0]["observation"]
    labels = bench.envs.labels_of(stacks.decode(np.empty))
    assert len(stacks.frames(np.empty)[0]) == len(np.unique(labels)) < labels.size / 4
