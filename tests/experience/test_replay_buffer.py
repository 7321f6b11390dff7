import tracemalloc

import numpy as np
import pytest
from scipy.stats import chisquare

from rbi.errors import RbiError
from rbi.experience.chunk import Chunk, Origin, Segment, encode_chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.sum_tree import SumTree
from rbi.interfaces import BatchSpec, ReplayPlan
from tests.support.experience import RandomPolicy, ScriptedEnvs, check_against_twin, play


def filled(seed, n=3, stack=4, images=False, capacity=10_000, chunks=12, batch=1024, **plan):
    rng = np.random.default_rng(seed)
    envs, policy = ScriptedEnvs(3, rng, images), RandomPolicy(rng)
    window = BatchSpec(batch=batch, n_step=n, sampler="prioritised")
    replay = ReplayBuffer(window, ReplayPlan(capacity=capacity, **plan), stack, rng)
    return envs, policy, replay, play(envs, policy, window, stack, rng.integers(1, 12, chunks))


@pytest.mark.parametrize("images", [False, True, "long vector"])
@pytest.mark.parametrize("n, stack", [(1, 1), (3, 4), (7, 2)])
@pytest.mark.parametrize("capacity", [10_000, 97])
def test_targets_and_stacks_match_a_naive_twin(images, n, stack, capacity):
    envs, _, replay, chunks = filled(n, n, stack, images, capacity, chunks=25, batch=256)
    checked = 0
    for chunk in chunks:
        replay.add(chunk)
        if replay.can_sample:
            checked += len(check_against_twin(envs, replay.sample().batch, n, stack))
    assert checked > 500


def test_the_policy_sees_the_stacks_that_the_learner_does():
    envs, policy, _, chunks = filled(0, images=True)
    list(chunks)
    for inputs in policy.inputs:
        for i, labels in enumerate(envs.labels_of(inputs["observation"]).tolist()):
            episode, t = envs.places[labels[-1]]
            assert labels == episode.stack(t, 4)
            assert inputs["first"][i] == (t == 0)
            assert inputs["last_action"][i] == (episode.actions[t - 1] if t else 0)
            assert inputs["last_reward"][i] == (episode.rewards[t - 1] if t else 0)


def test_every_step_but_the_newest_can_be_sampled():
    envs, _, replay, chunks = filled(1)
    for chunk in chunks:
        replay.add(chunk)
    sampled = check_against_twin(envs, replay.sample().batch, 3, 4)
    acted = {label for label, (episode, t) in envs.places.items() if t < len(episode.rewards)}
    assert sampled <= acted
    assert len(acted - sampled) <= 3 * 3  # Each stream's last n windows are not complete.


def test_priority_on_the_newest_incomplete_windows_does_not_hold_up_a_batch():
    envs, _, replay, chunks = filled(1, priority_exponent=1.0)
    for chunk in chunks:
        replay.add(chunk)
    complete = np.unique(replay.sample().keys)
    replay.update_priorities(complete, np.full(len(complete), 1e-20))
    newest = np.setdiff1d(replay.ring.row_numbers(np.arange(replay.ring.rows)), complete)
    replay.update_priorities(newest, np.full(len(newest), 1e20))
    batch, keys = replay.sample()
    assert set(keys) == set(complete)
    check_against_twin(envs, batch, 3, 4)


def test_a_long_vector_is_held_once_and_only_when_it_is_stored():
    tracemalloc.start()
    try:
        rng, window = np.random.default_rng(0), BatchSpec(batch=4, n_step=3)
        replay = ReplayBuffer(window, ReplayPlan(capacity=100_000), 1, rng)
        for start in range(0, 100, 10):
            rows = {
                "observation": rng.random((10, 100_000), np.float32),
                "first": np.zeros(10, bool),
            }
            replay.add(Chunk(encode_chunk([Segment(0, start, 10)], rows, Origin())))
        del rows
        assert tracemalloc.get_traced_memory()[0] < 1.15 * 100 * 400_000
    finally:
        tracemalloc.stop()
    assert replay.sample().batch["observation"].shape == (2, 4, 100_000, 1)


def test_a_lost_chunk_counts_as_a_truncation():
    envs, _, replay, chunks = filled(2, chunks=20)
    for number, chunk in enumerate(chunks):
        if number % 4 != 2:
            replay.add(chunk)
    assert len(check_against_twin(envs, replay.sample().batch, 3, 4, may_break_off=True)) > 150


def test_sampling_and_importance_weights_follow_the_formula():
    _, _, replay, chunks = filled(3, chunks=4, priority_exponent=0.6)
    for chunk in chunks:
        replay.add(chunk)
    keys = np.unique(replay.sample().keys)
    priorities = np.random.default_rng(0).uniform(0.01, 10, len(keys))
    replay.update_priorities(keys, priorities)
    probability = priorities**0.6 / (priorities**0.6).sum()

    samples = [replay.sample() for _ in range(50)]

    sampled = np.searchsorted(keys, np.concatenate([sample.keys for sample in samples]))
    assert chisquare(np.bincount(sampled), probability * len(sampled)).pvalue > 0.01
    weight = 1 / (len(keys) * probability[sampled[:1024]])
    np.testing.assert_allclose(samples[0].batch["weight"], weight / weight.max(), rtol=1e-5)


@pytest.mark.parametrize("priority", [np.nan, np.inf, -1.0, 0.0])
def test_an_unusable_priority_is_ignored(priority):
    _, _, replay, chunks = filled(4, priority_exponent=1.0)
    for chunk in chunks:
        replay.add(chunk)
    keys = replay.sample().keys
    replay.update_priorities(keys, np.full(len(keys), priority))
    assert set(replay.sample().batch["priority"]) == {1.0}


def test_a_late_priority_does_not_reach_the_slots_new_row():
    _, _, replay, chunks = filled(5, capacity=80, chunks=30, priority_exponent=1.0)
    for number, chunk in enumerate(chunks):
        replay.add(chunk)
        if number == 5:
            old_keys = replay.sample().keys
    replay.update_priorities(old_keys, np.full(len(old_keys), 50.0))
    assert set(replay.sample().batch["priority"]) == {1.0}


def test_a_chunk_larger_than_replay_is_refused():
    _, _, replay, chunks = filled(6, capacity=5)
    with pytest.raises(RbiError, match=r"Raise replay\.capacity"):
        replay.add(next(chunks))


def test_a_half_full_tree_never_gives_an_empty_slot():
    rng, tree = np.random.default_rng(0), SumTree(5000)
    slots = np.arange(1200, 3700)
    for _ in range(50):
        tree.set(slots, 10 ** rng.uniform(-8, 8, len(slots)))
    tree.set(slots, np.full(len(slots), 1e-6))
    assert tree.find(np.array([0.0, 1.0])).tolist() == [1200, 3699]
    assert tree.total == pytest.approx(2500e-6, rel=1e-12)
