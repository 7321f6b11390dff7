"""Data in a replay buffer, checked against the plain record of the episodes that it came from."""

import numpy as np
import pytest

from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.experience.chunk import Chunk, FieldSpec, Origin, Segment, encode_chunk
from rbi.experience.conversion import Part, converted, converted_rows
from rbi.experience.mixed_replay import MixedReplay
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.windows import joined
from rbi.interfaces import ActionSpec, BatchSpec, ReplayPlan
from tests.support.experience import (
    FOUR_ACTIONS,
    RandomPolicy,
    ScriptedEnvs,
    check_against_twin,
    play,
)

SPEC = BatchSpec(batch=40, n_step=3, sampler="prioritised")


def played(images, spec=SPEC):
    """Return environments, their first 60 steps as data, and 120 more as an actor's chunks."""
    rng = np.random.default_rng(0)
    envs = ScriptedEnvs(2, rng, images)
    first = list(play(envs, RandomPolicy(rng), spec, 2, [10] * 3))
    data = list(converted([Part(c.segments, c) for c in first], first[0].specs, FOUR_ACTIONS))
    steps = {label for label, (one, t) in envs.places.items() if t < len(one.rewards)}
    envs.current = [envs._begin() for _ in range(2)]
    return envs, data, steps, list(play(envs, RandomPolicy(rng), spec, 2, [10] * 6))


@pytest.mark.parametrize("images", [False, True])
def test_every_step_of_the_data_is_sampled_and_none_is_linked_to_the_actors(images):
    envs, data, steps, chunks = played(images)
    replay = ReplayBuffer(SPEC, ReplayPlan(capacity=1000), 2, np.random.default_rng(0))
    for chunk in [*data, *chunks]:
        replay.add(chunk)
    seen = set().union(*(check_against_twin(envs, replay.sample().batch, 3, 2) for _ in range(60)))
    assert len(steps) == 60
    assert steps < seen


@pytest.mark.parametrize("images", [False, True])
def test_the_data_keeps_its_share_and_its_own_priorities(images):
    envs, data, steps, chunks = played(images)
    plan = ReplayPlan(capacity=70, priority_exponent=1)
    replay = MixedReplay(SPEC, plan, 2, np.random.default_rng(0), None, share=0.25)
    replay.keep(data)
    for chunk in chunks:
        replay.add(chunk)
    batch, keys = replay.sample()
    check_against_twin(envs, batch, 3, 2)
    labels = envs.labels_of(batch["observation"])[0, :, -1]
    assert [label in steps for label in labels] == [False] * 30 + [True] * 10

    replay.update_priorities(keys[[0, -1]], np.array([1e9, 1e9]))
    after = envs.labels_of(replay.sample().batch["observation"])[0, :, -1]
    assert after.tolist() == [labels[0]] * 30 + [labels[-1]] * 10


def test_joined_sequences_decode_to_the_two_batches_side_by_side():
    spec = BatchSpec(batch=1, length=5, n_step=1, unrolled=True)
    replay = ReplayBuffer(spec, ReplayPlan(capacity=1000), 1, np.random.default_rng(0))
    for chunk in played(True, spec)[3]:
        replay.add(chunk)
    # With one window of single frames, a copy runs over several times.
    one, other = (replay.sample_compressed()[0] for _ in range(2))
    assert len(one["observation"].copies) < 7
    expected = np.concatenate([decoded(part)["observation"] for part in (one, other)], axis=1)
    np.testing.assert_array_equal(decoded(joined(one, other))["observation"], expected)


def rows_with(wanted, size=3, **stored):
    """Convert two steps whose actions have parts of 2 and `size` choices."""
    rows = {"first": np.array([True, False, False]), "action": np.int32([[0, 0], [1, 0], [0, 2]])}
    chunk = Chunk(encode_chunk([Segment(0, 0, 3)], rows | stored, Origin()))
    specs = {name: chunk.specs[name] for name in rows}
    specs |= {name: FieldSpec("float32", shape, "raw") for name, shape in wanted.items()}
    return converted_rows(chunk, specs, ActionSpec(2 + size, "MultiDiscrete", (2, size)))


def test_what_the_data_lacks_is_filled_in_and_another_networks_state_is_dropped():
    ones = np.ones((3, 2), np.float32)
    wanted = {"pi": (6,), "state": (2,), "priority": (), "mine": (2,)}
    rows = rows_with(wanted, state=ones, priority=ones[:, 0], mine=ones, theirs=ones)
    assert rows["pi"].tolist() == [[0] * 6, [0, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0]]
    assert (rows["state"].any(), rows["priority"].any(), rows["mine"].all()) == (False, False, True)
    assert "theirs" not in rows
    assert (rows_with({"pi": (6,)}, pi=np.full((3, 6), 0.25, np.float32))["pi"] == 0.25).all()


def test_what_can_not_be_filled_in_is_refused():
    with pytest.raises(RbiError, match="stores 'mine' of shape"):
        rows_with({"mine": (2,)})
    with pytest.raises(RbiError, match="actions that this run's environment does not have"):
        rows_with({}, size=2)
    with pytest.raises(RbiError, match="change the spaces"):
        rows_with({"observation": (2,)}, observation=np.ones((3, 4), np.float32))
