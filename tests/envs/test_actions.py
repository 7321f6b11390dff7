"""Conversion of actions and their masks, judged by Gymnasium's own spaces."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings
from hypothesis import strategies as st

from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import ActionSpec

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

WIDEST = float(np.finfo(np.float32).max)
MIXED = spaces.Dict(
    {
        "aim": spaces.Box(0, 10, (2,)),
        "keys": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    }
)


def codec_of(space, version=2):
    return ActionCodec(space, EnvSettings(version=version), masked=False)


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array([low], dtype), np.array([high], dtype), dtype=dtype)


SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
STARTS = st.integers(-100, 100)


@st.composite
def float_boxes(draw):
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64]))
    largest = float(np.finfo(dtype).max)
    bound = st.sampled_from([-np.inf, -largest, -1e4, -2, 0, 0.1, 5, 1e4, largest, np.inf])
    pairs = st.tuples(bound, bound).map(sorted).filter(lambda p: p[0] < 1e5 / 2 and p[1] > -1e5 / 2)
    shape = draw(SHAPES)
    bounds = np.array([draw(pairs) for _ in np.ndindex(shape)], dtype).T
    return spaces.Box(bounds[0].reshape(shape), bounds[1].reshape(shape), dtype=dtype)


@st.composite
def multi_discretes(draw):
    nvec = np.full(draw(SHAPES.filter(bool)), 2) + draw(st.integers(-1, 3))
    nvec.flat[0] += 1
    dtype = draw(st.sampled_from([np.int8, np.int64]))
    return spaces.MultiDiscrete(nvec, dtype, start=np.full_like(nvec, draw(STARTS)))


SPACES = st.recursive(
    st.builds(spaces.Discrete, st.integers(1, 5), start=STARTS)
    | st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)]))
    | st.builds(lambda low, shape: spaces.Box(low, low + 3, shape, np.int8), STARTS, SHAPES)
    | st.builds(lambda shape: spaces.Box(0, 255, shape, np.uint8), SHAPES)
    | multi_discretes()
    | float_boxes(),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def policy_actions(spec, rng, spread):
    sizes = (spec.size,) if spec.kind == "Discrete" else spec.parts
    choices = rng.integers(np.array(sizes, int), size=(4, len(sizes)))
    blank = spec.blank(4)
    columns = np.hstack([choices, rng.uniform(-spread, spread, (4, spec.numbers))])
    return columns.astype(blank.dtype).reshape(blank.shape)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(SPACES, st.sampled_from([1, 2]), st.sampled_from([0.9, 5.0, 1e30]))
def test_every_action_is_in_its_space_and_converts_back(space, version, spread):
    codec = codec_of(space, version)
    actions = policy_actions(codec.spec, np.random.default_rng(0), spread)

    batched = codec.to_env_batched(actions)
    back, clipped = codec.from_env_batched(batched)

    assert batched in batch_space(space, 4)
    assert (back.shape, back.dtype, clipped) == (actions.shape, actions.dtype, 0)
    rows = iterate(batch_space(space, 4), batched)
    for action, row, returned in zip(actions, rows, back, strict=True):
        single = codec.to_env(action)
        assert single in space
        flat = spaces.flatten(space, single).astype(float)
        np.testing.assert_array_equal(flat, spaces.flatten(space, row))
        again = spaces.flatten(space, codec.to_env(returned)).astype(float)
        np.testing.assert_allclose(again / 2, flat / 2, rtol=1e-3, atol=2e-3)


def test_a_mixed_action_is_its_choices_and_then_its_numbers():
    codec = codec_of(MIXED)
    assert codec.spec == ActionSpec(9, "Mixed", (3, 2, 2))
    action = codec.to_env(np.float32([0, 1, 0, -0.5, 3]))
    assert action["aim"].tolist() == [2.5, 10]
    assert (action["keys"][0], action["keys"][1].tolist()) == (-1, [1, 0])


@pytest.mark.parametrize(
    "space, expected, bounded",
    [
        (box(0, 10), [0, 0, 5, 7.5, 10], True),
        (box(-1e8, 1e8), [-1e8, -1e8, 0, 5e7, 1e8], True),
        (box(2e9, 4e9), [2e9, 2e9, 3e9, 3.5e9, 4e9], True),
        (box(-np.inf, np.inf), [-3, -1, 0, 0.5, 3], False),
        (box(-WIDEST, WIDEST), [-3, -1, 0, 0.5, 3], False),
        (box(-1e9, 1e9), [-3, -1, 0, 0.5, 3], False),
        (box(-65504, 65504, np.float16), [-3, -1, 0, 0.5, 3], False),
        (box(0, np.inf), [0, 0, 1, 1.5, 4], False),
        (box(-50, np.inf), [-3, -1, 0, 0.5, 3], False),
        (box(100, WIDEST), [100, 100, 200, 250, 500], False),
        (box(-np.inf, -5), [-25, -15, -10, -7.5, -5], False),
    ],
)
def test_numbers_are_scaled_to_real_bounds_only(space, expected, bounded):
    codec = codec_of(space)
    assert codec.to_env_batched(np.float32([-3, -1, 0, 0.5, 3]))[:, 0].tolist() == expected
    assert codec.spec.bounded == bounded


@pytest.mark.parametrize(
    "space, expected, bounded",
    [
        (box(-1e9, 1e9), [-1e9, 0, 5e8], True),
        (box(-WIDEST, WIDEST), [-WIDEST, 0, WIDEST / 2], True),
        (box(0, np.inf), [0, 0, 0.5], False),
    ],
)
def test_runs_of_the_first_version_keep_their_scale(space, expected, bounded):
    codec = codec_of(space, version=1)
    assert codec.to_env_batched(np.float32([-3, 0, 0.5]))[:, 0].tolist() == expected
    assert codec.spec.bounded == bounded
    assert codec.spec == ActionSpec(1, "Box") != codec_of(space).spec  # So data can't be mixed up.


def test_logged_numbers_are_clipped_and_counted():
    logged = [[20, -20], [0.1, 0], [-0.05, 0.2]]  # 0.1 is a bound, but for its rounding.
    actions, clipped = codec_of(spaces.Box(-0.1, 0.1, (2,))).from_env_batched(logged)
    np.testing.assert_allclose(actions, [[1, -1], [1, 0], [-0.5, 1]], atol=1e-6)
    assert clipped == 2


@pytest.mark.parametrize("logged", [[5, 7], [5.0, 7.0], [[5], [7]]])
def test_logged_choices_are_counted_from_the_start(logged):
    assert codec_of(spaces.Discrete(3, start=5)).from_env_batched(logged)[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    "space, logged, message",
    [
        (spaces.Discrete(3), [0, 3], "action 3 of step 1 is not in Discrete"),
        (spaces.Discrete(3, start=1), [0], "is not in"),
        (spaces.Discrete(3), [0.5], "is not in"),
        (spaces.Discrete(3), ["1"], "type <U1"),
        (spaces.Discrete(3), [[0, 1, 0]], r"shape \(1, 3\)"),
        (spaces.MultiBinary(2), [[0, 2]], "is not in"),
        (spaces.MultiBinary(2), [[0, 1], [1]], "differ in shape"),
        (box(0, 1), [[np.nan]], "NaN"),
        (box(-np.inf, np.inf, np.float64), [[1e300]], "too large"),
        (MIXED, {"aim": [[1, 1]]}, "a dict with the keys"),
        (MIXED, {"aim": [[1, 1]], "keys": ([0],)}, "action/keys .* a tuple of 2"),
        (MIXED, {"aim": [[1, 1]], "keys": ([0, 0], [[0, 0]])}, r"\[1, 2\] rows"),
    ],
)
def test_wrong_logged_actions_are_refused(space, logged, message):
    with pytest.raises(RbiError, match=message):
        codec_of(space).from_env_batched(logged)


@pytest.mark.parametrize(
    "space, message",
    [
        (spaces.Text(3), "No algorithm supports the action space Text"),
        (spaces.Dict({"say": spaces.Text(3)}), "action/say space"),
        (spaces.Tuple([]), "is empty"),
        (spaces.Box(0, 256, (1,), np.int32), "256 at most"),
        (spaces.Box(-np.inf, np.inf, (1,), np.int64), "Box of floats and round"),
    ],
)
def test_a_space_that_no_algorithm_can_act_in_is_refused(space, message):
    with pytest.raises(RbiError, match=message):
        codec_of(space)


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 1, 1, 0, 1, 1],
        {"keys": ([0, 1, 1], [[1, 0], [1, 1]]), "aim": None},
        {"keys": [[0, 1, 1], [1, 0, 1, 1]], "aim": None},
    ],
)
def test_a_mask_is_flat_or_nested_like_its_space(mask):
    assert checked_mask(mask, codec_of(MIXED), False).tolist() == [0, 1, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    "mask, message",
    [([1, 1], "one of 4 entries"), ([1, 1, 0, 0], "allows no action"), (None, "one of 4 entries")],
)
def test_a_mask_has_to_allow_a_value_of_each_switch(mask, message):
    with pytest.raises(RbiError, match=message):
        checked_mask(mask, codec_of(spaces.MultiBinary(2)), False)
