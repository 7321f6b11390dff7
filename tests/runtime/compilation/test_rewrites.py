"""Each rewritten operation gives what torch's own kernel gives."""

import pytest
import torch

from rbi.runtime.compilation.rewrites import rewrites

aten = torch.ops.aten


@pytest.mark.parametrize(
    "operation, shapes, options",
    [
        (aten.replication_pad2d.default, [(2, 3, 4, 5)], [[1, 2, 0, 3]]),
        (aten.mm.default, [(5, 3), (3, 4)], []),
        (aten.mm.default, [(5, 20), (20, 1)], []),
        (aten.addmm.default, [(4,), (5, 3), (3, 4)], []),
        (aten.baddbmm.default, [(2, 1, 1), (2, 5, 20), (2, 20, 1)], []),
    ],
)
def test_a_rewrite_equals_the_operation_that_it_replaces(operation, shapes, options):
    generator = torch.Generator().manual_seed(0)
    arguments = [*(torch.randn(shape, generator=generator) for shape in shapes), *options]
    torch.testing.assert_close(rewrites()[operation](*arguments), operation(*arguments))
