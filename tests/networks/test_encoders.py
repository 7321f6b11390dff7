import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, max_pool2d

from rbi.networks.encoders import ImageEncoder
from rbi.networks.settings import NetworkSettings


def test_pooling_and_grids_keep_the_maxima_of_their_cells():
    settings = NetworkSettings(convolutions=((1, 1, 1),), pooling=(2,), grids=(0, 2, 1))
    layers = ImageEncoder((1, 7, 8), settings)
    layers.load_state_dict({"0.weight": torch.ones(1, 1, 1, 1), "0.bias": torch.zeros(1)})
    image = np.random.default_rng(0).normal(size=(7, 8)).astype(np.float32)
    expected = [
        max(0, image[y : y + side, x : x + side].max())
        for side in (2, 4, 8)
        for y in range(0, 7, side)
        for x in range(0, 8, side)
    ]
    result = layers(torch.from_numpy(image)[None, None])[0].tolist()
    assert result == pytest.approx(expected)
    assert layers.size == len(expected)


def test_the_impala_encoder_is_the_papers():
    layers = ImageEncoder((4, 84, 84), NetworkSettings(encoder="impala"))
    images = torch.randn(2, 4, 84, 84, generator=torch.Generator().manual_seed(0))
    parameters = iter(layers.parameters())

    def convolve(maps):
        return conv2d(maps, next(parameters), next(parameters), padding=1)

    maps = images
    for _ in range(3):
        maps = max_pool2d(convolve(maps), 3, stride=2, padding=1)
        for _ in range(2):
            maps = maps + convolve(convolve(maps.relu()).relu())
    assert (maps.shape, layers.size, next(parameters, None)) == ((2, 32, 11, 11), 3872, None)
    torch.testing.assert_close(layers(images), maps.relu().permute(0, 2, 3, 1).flatten(1))
