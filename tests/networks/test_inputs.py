import numpy as np
import pytest
import torch

from rbi.interfaces import ObservationSpec
from rbi.networks.inputs import Input, RunningMoments


def test_moments_of_batches_are_those_of_the_whole():
    rows = np.random.default_rng(0).normal(5, 3, size=(100, 2))
    moments = RunningMoments((2,))
    for part in np.split(rows, [1, 40]):
        moments.add(part)
    np.testing.assert_allclose(moments.mean, rows.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, rows.var(axis=0), rtol=1e-5)


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3)])
@pytest.mark.parametrize("batch, stack", [(1, 1), (1, 4), (3, 3), (40, 4)])
def test_frames_that_lie_whole_in_memory_give_the_same_input(shape, batch, stack):
    frames = np.random.default_rng(0).integers(256, size=(2, batch, stack, *shape), dtype=np.uint8)
    part = Input(ObservationSpec(shape, "uint8"), stack, normalise="never", gain=255)
    result = part(torch.from_numpy(np.moveaxis(frames, 2, -1)), torch.float32)
    expected = np.moveaxis(frames, 2, -1).reshape(2, batch, 5, 6, -1).transpose(0, 1, 4, 2, 3)
    np.testing.assert_array_equal(result, expected)


def test_pixels_are_centred_and_scaled():
    frames = np.random.default_rng(0).integers(256, size=(3, 5, 6), dtype=np.uint8)
    part = Input(ObservationSpec((5, 6), "uint8"), stack=3, normalise="warmup", gain=8)
    part.moments.add(frames)
    result = part(torch.from_numpy(np.moveaxis(frames, 0, -1).copy())[None, None], torch.float32)
    np.testing.assert_allclose(result[0, 0], (frames - frames.mean(axis=0)) * 8 / 255, atol=1e-5)


def test_min_max_maps_the_range_so_far_to_plus_and_minus_one():
    part = Input(ObservationSpec((2,), "float32"), 1, "min_max", 1)
    for rows in ([[3, 7], [5, 7]], [[13, 7]], [[4, 7]]):
        part.moments.add(np.array(rows))
    twin = Input(ObservationSpec((2,), "float32"), 1, "min_max", 1)
    twin.load_state_dict(part.state_dict())
    result = twin(torch.tensor([[[[3], [7]], [[13], [7]], [[10.5], [8]]]]), torch.float32)
    assert result.tolist() == [[[-1, 0], [1, 0], [0.5, 1]]]


@pytest.mark.parametrize("stack", [1, 3])
def test_a_flat_board_gets_its_rows_columns_and_planes_back(stack):
    boards = np.random.default_rng(0).random((stack, 5, 6, 2), np.float32)
    part = Input(ObservationSpec((60,), "float32"), stack, "never", 1, board=(5, 6, 2))
    flat = np.stack([board.ravel() for board in boards], axis=-1)
    result = part(torch.from_numpy(flat)[None, None], torch.float32)[0, 0]
    assert result.shape == part.shape == (2 * stack, 5, 6)
    for frame, row, column, plane in np.ndindex(boards.shape):
        assert result[plane * stack + frame, row, column] == boards[frame, row, column, plane]
