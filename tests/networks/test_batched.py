import copy

import torch
from torch import nn

from rbi.networks.batched import batched


def test_a_batched_network_is_its_copies_side_by_side():
    torch.manual_seed(0)
    copies = [
        nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5), nn.ReLU(), nn.Linear(5, 2))
        for _ in range(4)
    ]
    for weight in (weight for one in copies for weight in one.parameters()):
        nn.init.normal_(weight)
    features = torch.randn(4, 7, 3)

    result = batched(copy.deepcopy(copies))(features)

    expected = [one(own) for one, own in zip(copies, features, strict=True)]
    torch.testing.assert_close(result, torch.stack(expected))
