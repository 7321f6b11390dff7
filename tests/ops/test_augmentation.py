import itertools

import numpy as np
import torch
from scipy.ndimage import shift

from rbi.ops.augmentation import random_shift


def test_each_window_moves_as_a_whole_and_every_shift_occurs():
    rng, seen = np.random.default_rng(0), set()
    images = torch.from_numpy(rng.random((2, 11, 3, 5, 7)))
    moves = list(itertools.product((-1, 0, 1), repeat=2))
    generator = torch.Generator().manual_seed(0)
    for _ in range(12):
        for before, after in zip(
            images.unbind(1), random_shift(images, 1, generator).unbind(1), strict=True
        ):
            (move,) = (
                m for m in moves if np.array_equal(shift(before, (0, 0, *m), order=0), after)
            )
            seen.add(move)
    assert seen == set(moves)


def test_a_shift_larger_than_the_image_leaves_one_row_or_column_of_it():
    images, rng = torch.arange(1.0, 4).expand(1, 8, 1, 1, 3), torch.Generator().manual_seed(0)
    rows = torch.cat([random_shift(images, 4, rng).reshape(8, 3) for _ in range(10)])
    shifted = [(3, 0, 0), (2, 3, 0), (1, 2, 3), (0, 1, 2), (0, 0, 1)]
    assert set(map(tuple, rows.tolist())) == set(shifted)
