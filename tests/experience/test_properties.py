"""What holds for any chunk and any replay buffer, on inputs that Hypothesis generates."""

import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rbi.errors import DamagedError
from rbi.experience.chunk import Chunk, Episode, Origin, Segment, encode_chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.sum_tree import SumTree
from rbi.interfaces import BatchSpec, ReplayPlan
from tests.support.building import Bench
from tests.support.experience import RandomPolicy, ScriptedEnvs, check_against_twin, play

DTYPES = ["bool", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]


@st.composite
def contents(draw):
    sizes = draw(st.lists(st.integers(1, 20), min_size=1, max_size=4))
    segments = [Segment(i, draw(st.integers(0, 2**40)), size) for i, size in enumerate(sizes)]
    rows = {"first": draw(arrays.arrays(bool, sum(sizes)))}
    for name in draw(st.sets(st.text(min_size=6, max_size=9), max_size=3)):
        shape = draw(st.sampled_from([(), (0,), (3,), (16, 16), (10, 10, 3)]))
        rows[name] = draw(arrays.arrays(st.sampled_from(DTYPES), (sum(sizes), *shape)))
    return segments, rows


@pytest.mark.slow
@given(contents(), st.data())
def test_any_chunk_and_any_head_of_it_come_back_as_they_went_in(content, data):
    segments, rows = content
    chunk = Chunk(encode_chunk(segments, rows, Origin()))
    assert chunk.segments == segments
    np.testing.assert_equal(dict(chunk), rows)
    if chunk.steps:
        steps = data.draw(st.integers(1, chunk.steps))
        head = chunk.head(steps)
        assert head.steps == steps
        np.testing.assert_equal(dict(head), {n: values[: head.rows] for n, values in rows.items()})


SOUND = encode_chunk(
    [Segment(0, 0, 9), Segment(1, 0, 3)],
    {
        "first": np.zeros(12, bool),
        "observation": np.arange(12 * 256).reshape(12, 16, 16).astype(np.uint8),
        "reward": np.zeros(12, np.float32),
    },
    Origin(),
    [Episode(3, 1.0, 3, False, 0.5)],
)
HEADER_END = 14 + int.from_bytes(SOUND[10:14], "little")
NUMBERS = st.sampled_from([-1, 0, 1, 255, 2**16, 2**24 - 1, 2**31, 2**61, 2**70, 0.5])
VALUES = NUMBERS | st.lists(NUMBERS, max_size=70) | st.sampled_from([None, "lz4", "raw", "O", {}])


def sealed(header, body):
    """With a true checksum, as a faulty writer would make it."""
    return struct.pack("<4sHII", b"RBIC", 1, zlib.crc32(header + body), len(header)) + header + body


def assert_read_or_refused_cheaply(data):
    tracemalloc.start()
    try:
        chunk = Chunk(data)
        assert {len(values) for values in chunk.values()} == {chunk.rows}
    except DamagedError:
        pass
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize("changes", [1, 2, 3])
@given(st.data())
def test_a_header_that_claims_anything_is_refused_or_harmless(changes, data):
    header = json.loads(SOUND[14:HEADER_END])

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    for _ in range(changes):
        node, key = data.draw(st.sampled_from(list(places(header))))
        node[key] = data.draw(VALUES)
    assert_read_or_refused_cheaply(sealed(json.dumps(header).encode(), SOUND[HEADER_END:]))


@given(st.integers(0, len(SOUND)), st.integers(0, 16), st.binary(max_size=16))
def test_any_bytes_anywhere_are_refused_or_harmless(start, length, noise):
    data = SOUND[:start] + noise + SOUND[start + length :]
    if data != SOUND:
        with pytest.raises(DamagedError):
            Chunk(data)
    assert_read_or_refused_cheaply(sealed(data[14:HEADER_END], data[HEADER_END:]))


def test_a_small_chunk_that_would_decode_to_gigabytes_is_refused():
    rows, size = 2**12, 2**25
    fields = {"first": [["bool", [], "raw"], rows], "frames": [["uint8", [2**20 + 1], "lz4"], size]}
    header = {"segments": [[0, 0, rows]], "fields": fields, "origin": [0, 0, 0], "episodes": []}
    with pytest.raises(DamagedError, match="too large"):
        Chunk(sealed(json.dumps(header).encode(), bytes(rows + size)))


@given(
    seed=st.integers(0, 1000),
    n=st.integers(1, 6),
    stack=st.integers(1, 5),
    images=st.booleans(),
    capacity=st.integers(54, 300),
    chunks=st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1, max_size=14),
    loses=st.booleans(),
)
def test_every_sample_is_a_sequence_that_really_happened(
    seed, n, stack, images, capacity, chunks, loses
):
    rng, window = np.random.default_rng(seed), BatchSpec(batch=16, n_step=n, sampler="prioritised")
    envs, plan = ScriptedEnvs(3, rng, images), ReplayPlan(capacity=capacity, priority_exponent=1)
    replay = ReplayBuffer(window, plan, stack, rng)
    collected = play(envs, RandomPolicy(rng), window, stack, [steps for steps, _ in chunks])
    for chunk, (_, is_lost) in zip(collected, chunks, strict=True):
        if not (loses and is_lost):
            replay.add(chunk)
        assert replay.ring.rows <= capacity
        if replay.can_sample:
            batch, keys = replay.sample()
            check_against_twin(envs, batch, n, stack, may_break_off=loses)
            replay.update_priorities(keys, 10 ** rng.uniform(-6, 6, len(keys)))

    twin = ReplayBuffer(window, plan, stack, np.random.default_rng())
    twin.restore(*replay.state(), [(one.number, Chunk(one.data)) for one in replay.ring.chunks])
    if twin.can_sample:
        check_against_twin(envs, twin.sample().batch, n, stack, may_break_off=loses)


@given(st.integers(1, 3000) | st.integers(130_000, 133_000), st.data())  # One level, and two.
def test_the_tree_finds_what_a_search_of_running_sums_does(size, data):
    tree, masses = SumTree(size), np.zeros(size)
    changes = st.dictionaries(st.integers(0, size - 1), st.integers(0, 2**30), min_size=1)
    for change in data.draw(st.lists(changes, min_size=1, max_size=5)):
        slots, values = np.array(list(change)), np.array(list(change.values()), float)
        masses[slots] = values
        tree.set(slots, values)
    assert tree.total == masses.sum()
    if tree.total:
        quantiles = np.arange(64) / 64
        expected = np.searchsorted(masses.cumsum(), quantiles * masses.sum(), side="right")
        assert tree.find(quantiles).tolist() == expected.tolist()


@pytest.mark.slow
@settings(max_examples=30)
@given(
    capacity=st.integers(60, 200),
    warm_share=st.floats(0, 1),
    ratio=st.sampled_from([0, 0.5, 1, 3]),
    batch=st.integers(32, 64),
)
def test_any_accepted_replay_size_warm_up_and_ratio_makes_progress(
    capacity, warm_share, ratio, batch
):
    values = {"replay.capacity": capacity, "replay.warmup": int(warm_share * capacity)}
    bench = Bench("ape", values | {"replay_ratio": ratio, "batch": batch, "steps": 360})
    learner, chunks = bench.learner, bench.chunks(100, steps=5)
    while not learner.is_finished:
        if learner.wants_chunk:
            learner.add_chunk(next(chunks))
        else:
            assert learner.source.can_train
        if learner.source.can_train:
            learner.source.sample(lambda _: None)
            learner.updates += 1
    assert learner.updates >= max(1, (360 - values["replay.warmup"]) * ratio // batch)
