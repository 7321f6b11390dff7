import numpy as np
import pytest
import torch

from rbi.algorithms.common.optimiser import Optimiser, OptimiserSettings
from rbi.interfaces import Progress
from tests.support.building import Bench


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
@pytest.mark.parametrize("slope, offset", [(np.nan, 0), (1e25, 0), (1, np.inf)])
def test_an_overflowing_loss_or_gradient_changes_nothing(kind, slope, offset):
    layer = torch.nn.Linear(2, 1)
    before = layer.weight.clone()
    optimiser = Optimiser(
        layer, OptimiserSettings(kind=kind, lr=1, max_grad_norm=1, weight_decay=1)
    )
    assert optimiser.step(slope * layer.weight.sum() + offset, Progress()).isnan()
    assert torch.equal(layer.weight, before)
    assert all(moment.isfinite().all() for moment in optimiser.state_dict().values())


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_sound_steps_are_those_of_torchs_own_optimisers(kind):
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    settings = OptimiserSettings(kind=kind, lr=0.1, eps=0.01, max_grad_norm=1, weight_decay=0.5)
    optimiser = Optimiser(ours, settings)
    oracle = (
        torch.optim.Adam(theirs.parameters(), 0.1, eps=0.01)
        if kind == "adam"
        else torch.optim.RMSprop(theirs.parameters(), 0.1, 0.95, 0.01, centered=True)
    )
    for x in torch.linspace(-2, 3, 15).reshape(5, 3):
        optimiser.step(ours(x).square().sum(), Progress())
        oracle.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        for parameter in theirs.parameters():
            parameter.data *= 1 - 0.1 * 0.5
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
@pytest.mark.parametrize("first_slope", [1, 1e-16])
def test_the_moments_of_a_dead_unit_never_become_subnormal(kind, first_slope):
    layer = torch.nn.Linear(1, 1)
    optimiser = Optimiser(layer, OptimiserSettings(kind=kind, rmsprop_decay=0.9))
    for slope in [first_slope] * 3 + [0] * 1000:
        optimiser.step(slope * layer.weight.sum(), Progress())
        for moment in optimiser.state_dict().values():
            assert not 0 < moment.abs() < np.finfo(np.float32).smallest_normal
    assert layer.weight.isfinite().all()


@pytest.mark.parametrize(
    "part, holders",
    [
        ("encoder", ("torsos.",)),
        ("lstm", ("cores.",)),
        ("policy", ("torsos.logits.", "cores.logits.", "heads.logits.")),
        ("value", ("torsos.q.", "cores.q.", "heads.q.")),
    ],
)
def test_each_part_steps_by_its_own_learning_rate(part, holders):
    values = {"network.lstm": 4, "network.shared_torso": False, "optimiser.eps": 1e-20}
    values |= {"batch": 8, "replay.warmup": 0, "optimiser.lr": 0.01}
    bench = Bench("rbi", values | {f"optimiser.{part}_lr_scale": 0.1})
    before = {name: value.clone() for name, value in bench.learner.trainer.weights().items()}
    bench.learner.add_chunk(next(bench.chunks(1)))
    bench.learner.step()
    # Adam's first step is the learning rate itself.
    for name, value in bench.learner.trainer.weights().items():
        if "weight" in name and "_hh" not in name:
            expected = 0.001 if name.startswith(holders) else 0.01
            assert (value - before[name]).abs().max() == pytest.approx(expected, rel=0.02), name
