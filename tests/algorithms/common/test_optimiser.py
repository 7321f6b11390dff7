import numpy as np
import pytest
import torch

from rbi.algorithms.common.optimiser import Optimiser, OptimiserSettings
from rbi.interfaces import Progress
from tests.support.building import Bench
from tests.support.commands import runs, train


@pytest.mark.parametrize("kind", ["adam", "rmsprop", "SGD"])
@pytest.mark.parametrize("slope, offset", [(np.nan, 0), (1e25, 0), (1, np.inf)])
def test_an_overflowing_loss_or_gradient_changes_nothing(kind, slope, offset):
    layer = torch.nn.Linear(2, 1)
    before = layer.weight.clone()
    optimiser = Optimiser(
        layer, OptimiserSettings(kind=kind, lr=1, max_grad_norm=1, weight_decay=1)
    )
    assert optimiser.step(slope * layer.weight.sum() + offset, 1.0).isnan()
    assert torch.equal(layer.weight, before)
    assert all(moment.isfinite().all() for moment in optimiser.state_dict().values())


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_finite_steps_are_those_of_torchs_own_optimisers(kind):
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
        optimiser.step(ours(x).square().sum(), 0.1)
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
        optimiser.step(slope * layer.weight.sum(), 1e-4)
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


@pytest.mark.parametrize(
    "kind, kwargs, theirs",
    [
        ("adam", {}, lambda p: torch.optim.AdamW(p, 0.1, (0.5, 0.8), 0.01, weight_decay=0.5)),
        ("AdamW", {}, lambda p: torch.optim.AdamW(p, 0.1, (0.5, 0.8), 0.01, weight_decay=0.5)),
        ("SGD", {"momentum": 0.9}, lambda p: torch.optim.SGD(p, 0.1, momentum=0.9)),
        ("Adafactor", {}, lambda p: torch.optim.Adafactor(p, 0.1)),
    ],
)
def test_any_class_of_torch_optim_steps_and_resumes_as_it_would_alone(kind, kwargs, theirs):
    layer, twin = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    twin.load_state_dict(layer.state_dict())
    decay, oracle = 0.5 * ("dam" in kind), theirs(twin.parameters())
    settings = OptimiserSettings(
        kind=kind, kwargs=kwargs, eps=0.01, betas=(0.5, 0.8), weight_decay=decay, max_grad_norm=1
    )
    state = {}
    for x in torch.linspace(-2, 3, 15).reshape(5, 3):
        optimiser = Optimiser(layer, settings)
        optimiser.load_state_dict(state)
        optimiser.step(layer(x).square().sum(), 0.1)
        state = optimiser.state_dict()
        oracle.zero_grad()
        twin(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1)
        oracle.step()
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    "options, message",
    [
        ("--set optimiser.kind=sgd", "Did you mean SGD"),
        ("--set optimiser.kind=LBFGS", "can't be 'LBFGS'"),
        ("--set optimiser.kwargs.momentum=0.9", "is for a class of torch.optim"),
        ("--set optimiser.kind=SGD --set optimiser.kwargs.momentun=0.9", "momentun"),
        ("--set optimiser.kind=SGD --set optimiser.kwargs.momentum=-1", "Invalid momentum"),
    ],
)
def test_a_wrong_optimiser_is_refused_before_a_run_is_made(options, message, capsys):
    assert train(options) == 2
    assert message in capsys.readouterr().err
    assert not runs()


def test_the_learning_rate_falls_linearly_to_its_final_share():
    settings = OptimiserSettings(lr=2, final_lr_share=0.25)
    rates = [settings.lr_at(Progress(fraction=fraction)) for fraction in (0, 0.5, 1)]
    assert rates == [2, 1.25, 0.5]
