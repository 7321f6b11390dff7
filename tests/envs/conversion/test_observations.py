"""What is stored of an observation decodes to what the environment gave, or it is refused."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given, settings
from hypothesis import strategies as st

from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError

SIZES = st.integers(1, 4)
VECTORS = st.builds(
    lambda shape, dtype: spaces.Box(0, 1 if dtype is bool else 9, tuple(shape), dtype),
    st.lists(SIZES, max_size=2),
    st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64, bool]),
)
IMAGES = st.builds(
    lambda shape, kind: spaces.Box(*kind[:2], shape, kind[2]),
    st.sampled_from([(32, 33), (32, 33, 3), (3, 32, 33), (12, 32, 32), (2, 32, 33, 3)]),
    st.sampled_from([(0, 255, np.uint8), (0, 255, np.int64), (0, 1, np.float32), (-1, 1, float)]),
)
LEAVES = st.one_of(
    VECTORS,
    IMAGES,
    st.builds(spaces.Discrete, SIZES, start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(SIZES, min_size=1, max_size=3)),
    st.just(spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]])),
    st.builds(spaces.MultiBinary, SIZES),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)
FAULTS = [
    lambda x: x,
    lambda x: np.asarray(x, float),
    lambda x: np.asarray(x).tolist(),
    lambda x: np.asarray(x, float) + 0.25,
    lambda x: np.asarray(x, int) - 3,
    lambda x: np.asarray(x, float) * 300,
    lambda x: np.asarray(x, float) + 1e300,
    lambda x: np.asarray(x) * np.nan,
    lambda x: np.asarray(x).T,
    lambda x: np.asarray(x).astype(str),
]


def leaves(space, value):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return [pair for key in keys for pair in leaves(space[key], value[key])]
    return [(space, value)]


def changed(space, value, change):
    if isinstance(space, spaces.Dict):
        return {key: changed(space[key], value[key], change) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(changed(*pair, change) for pair in zip(space, value, strict=True))
    return change(value)


def decode(space, images, numbers):
    """Take one leaf's value from the stored images or numbers. Return it, and its precision."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        one_hots = [[next(numbers) for _ in range(size)] for size in sizes]
        assert all(sorted(one)[::-1] == [1] + [0] * (len(one) - 1) for one in one_hots)
        return np.reshape([one.index(1) for one in one_hots], space.shape) + space.start, 0
    if 32 not in space.shape:
        return np.reshape(
            [next(numbers) for _ in range(np.prod(space.shape, dtype=int))], space.shape
        ), 0
    image, low, high = next(images), space.low.min(), space.high.max()
    if len(space.shape) == 4:
        image = image.reshape(32, 33, 2, 3).transpose(2, 0, 1, 3)
    elif space.shape[0] != 32:
        image = image.transpose(2, 0, 1)
    level = (float(high) - low) / 255
    return low + image * level, 0 if space.dtype == np.uint8 else level / 2 + 1e-6


@settings(max_examples=150)
@given(SPACES, st.sampled_from(FAULTS), st.integers(0, 99))
def test_an_observation_is_stored_faithfully_or_refused(space, fault, seed):
    space.seed(seed)
    codec, value = ObservationCodec(space, EnvSettings()), changed(space, space.sample(), fault)
    try:
        stored = {name: values[1] for name, values in codec.encode([space.sample(), value]).items()}
    except RbiError:
        assert fault not in FAULTS[:3], "a valid observation was refused"
        return
    assert {name: (v.shape, v.dtype.name) for name, v in stored.items()} == {
        name: (spec.shape, spec.dtype) for name, spec in codec.specs.items()
    }
    images = (values for values in stored.values() if values.ndim > 1)
    numbers = (number for values in stored.values() if values.ndim == 1 for number in values)
    for leaf, given_value in leaves(space, value):
        decoded, precision = decode(leaf, images, numbers)
        if precision:  # A pixel may stray by a tenth of its range, and is then clipped.
            low, high = leaf.low.min(), leaf.high.max()
            clipped = np.clip(given_value, low, high)
            assert np.abs(clipped - given_value).max() <= 0.1 * (high - low)
            given_value = clipped
        np.testing.assert_allclose(decoded, np.asarray(given_value, float), 1e-6, precision)
    assert next(images, None) is next(numbers, None) is None


@settings(max_examples=30)
@given(SPACES)
def test_a_batch_is_read_like_its_single_observations(space):
    space.seed(0)
    codec, values = ObservationCodec(space, EnvSettings()), [space.sample() for _ in range(3)]
    batch = concatenate(space, values, create_empty_array(space, 3))
    np.testing.assert_equal(codec.encode_batched(batch, 3), codec.encode(values))
    with pytest.raises(RbiError, match="should hold 2"):
        codec.encode_batched(batch, 2)


def shapes(space, **settings):
    return [spec.shape for spec in ObservationCodec(space, EnvSettings(**settings)).specs.values()]


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    "space, now, in_version_1",
    [
        (pixels(12, 48, 48), [(48, 48, 12)], [(12, 48, 48)]),
        (pixels(4, 4, 16), [(4, 4, 16)], [(4, 16, 4)]),
        (pixels(7, 7, 3), [(7, 7, 3)], [(7, 7, 3)]),
        (pixels(3, 60, 80), [(60, 80, 3)], [(60, 80, 3)]),
        (pixels(4, 40, 50, 3), [(40, 50, 12)], [(24000,)]),
        (spaces.Box(0, 1, (40, 40, 1)), [(40, 40, 1)], [(1600,)]),
        (spaces.Box(0, 1, (5, 5)), [(25,)], [(25,)]),
        (spaces.Box(-np.inf, np.inf, (40, 40)), [(1600,)], [(1600,)]),
        (spaces.Tuple([pixels(40, 40), spaces.Discrete(3)]), [(40, 40), (3,)], [(1603,)]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), [(5,)], [(5,)]),
        (spaces.Dict(a=spaces.Text(4), b=spaces.Discrete(3)), [(3,)], [(4,), (3,)]),
        (spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (3,))]), [(4,)], [(4,)]),
    ],
)
def test_new_runs_and_those_of_version_1_read_each_space_in_their_own_way(space, now, in_version_1):
    assert shapes(space) == now
    assert shapes(space, version=1, height=84, width=84) == in_version_1


def test_an_ambiguous_axis_gets_a_notice_and_can_be_set():
    space = pixels(12, 40, 50)
    assert "read as a 40x50 image" in ObservationCodec(space, EnvSettings()).notices()[0]
    assert not ObservationCodec(space, EnvSettings(channels="first")).notices()
    found = [shapes(space, channels=where) for where in ("first", "last", "none")]
    assert found == [[(40, 50, 12)], [(12, 40, 50)], [(24000,)]]
    with pytest.raises(RbiError, match="true bounds"):
        shapes(spaces.Box(-np.inf, np.inf, (9, 9, 2)), channels="last")


def test_a_resized_pixel_is_the_mean_of_those_that_it_covers():
    image = np.random.default_rng(0).integers(256, size=(8, 12, 5), dtype=np.uint8)
    codec = ObservationCodec(pixels(8, 12, 5), EnvSettings(height=4, width=4, channels="last"))
    expected = image.reshape(4, 2, 4, 3, 5).mean(axis=(1, 3))
    np.testing.assert_allclose(codec.encode([image])["observation"][0], expected, atol=1)


@pytest.mark.parametrize(
    "space, message",
    [
        (spaces.Text(5), "no part of a fixed size"),
        (spaces.Discrete(10**9), "at most 1,048,576"),
        ((4,), "a space of gymnasium.spaces"),
    ],
)
def test_a_space_that_cannot_be_read_is_refused(space, message):
    with pytest.raises(RbiError, match=message):
        shapes(space)
