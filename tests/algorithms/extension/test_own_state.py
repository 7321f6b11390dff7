"""A user's modules are trained, published and saved, and other state gets a warning."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import rbi
from rbi import core
from rbi.errors import RbiError
from rbi.interfaces import Progress
from rbi.runtime.launch.objects import reference_to
from tests.support import commands
from tests.support.building import Bench
from tests.support.hooks import FAMILIES, bench_of, subclass


def with_parameter(self, network):
    self.offset = nn.Parameter(torch.tensor(3.0))


def squared(self, steps):
    return steps.loss + self.offset**2 / 2


def own(state):
    return {name.split(".", 2)[2]: v for name, v in state.items() if name.startswith("own.")}


@pytest.mark.parametrize("base, expected", [("ape", 1.5), ("ppo", 1.5), ("sac", 0)])
def test_a_parameter_takes_a_gradient_step(base, expected):
    """SAC sums the losses of its two critics."""
    values = {"replay.weight_exponent": 0} if base == "ape" else {}
    bench = bench_of(subclass(base, build_modules=with_parameter, loss=squared), values)
    bench.learner.step()
    assert own(bench.learner.trainer.state_dict())["offset"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("base", FAMILIES)
def test_only_a_class_that_acts_is_published(base):
    seen = []
    members = {"build_modules": with_parameter, "loss": squared}
    assert not own(bench_of(subclass(base, **members)).learner.trainer.weights())
    bench = bench_of(
        subclass(base, observe_step=lambda self, _: seen.append(self.offset.item()), **members)
    )
    bench.learner.step()
    bench.policy.load(bench.learner.trainer.weights(), Progress())
    next(bench.chunks(1, steps=1))
    assert 3 == seen[0] != seen[-1] == own(bench.learner.trainer.state_dict())["offset"]


def test_loaded_weights_and_observations_reach_the_base_and_the_class():
    members = {"build_modules": with_parameter, "observe_step": lambda self, step: None}
    trainer = bench_of(subclass("ape", **members), {"network.normalise": "warmup"}).learner.trainer
    assert trainer.weights()["inputs.0.moments.count"] > 0
    weights = {name: values + 1 for name, values in trainer.weights().items()}
    trainer.load_weights(weights)
    torch.testing.assert_close(dict(trainer.weights()), weights)


@pytest.mark.parametrize("hook, is_early", [("loss", True), ("after_update", False)])
def test_a_batch_is_prepared_early_only_if_no_hook_could_change_the_result(hook, is_early):
    own = reference_to(subclass("ape", **{hook: lambda self, _: None}))
    without_statistics = {"value.scale": "none", "network.normalise": "warmup"}
    trainer = Bench(own, without_statistics, images=True).learner.trainer
    assert (trainer.preprocessor(Progress(updates=1), ahead=1) is not None) == is_early


def test_unsaved_state_is_named_after_the_first_update(caplog):
    bench_of(subclass("ape", loss=count_calls)).learner.step()
    assert "calls changes during training" in caplog.text


class SelfTrained(rbi.Algorithm):
    def build_modules(self, network):
        self.layer = nn.Linear(1, 1)
        self.optimiser = torch.optim.Adam(self.layer.parameters(), lr=0.01)
        self.slow = core.TargetNetwork(self.layer)
        self.register_buffer("calls", torch.zeros(()))

    def loss(self, steps):
        self.optimiser.zero_grad()
        self.layer(steps.reward[..., None]).square().mean().backward()
        self.optimiser.step()
        self.slow.update(0.5)
        self.calls += 1
        return steps.loss + self.slow.network(steps.reward[..., None])[..., 0] * steps.value


def test_an_optimiser_a_target_network_and_a_buffer_of_ones_own_resume():
    rbi.testing.check_algorithm(SelfTrained)
    bench = bench_of(SelfTrained)
    bench.learner.step()
    before, after = own(bench.before), own(bench.learner.trainer.state_dict())
    assert (after["layer.bias"] - before["layer.bias"]).abs() == pytest.approx(0.01, rel=1e-3)
    assert after["calls"] == 1


def count_calls(self, steps):
    self.calls = getattr(self, "calls", 0) + 1
    return steps.loss * self.calls


def create_late(self, steps):
    self.late = nn.Linear(1, 1)
    return steps.loss


def in_a_list(self, network):
    self.layers = [nn.Linear(1, 1)]


def with_twin(self, network):
    self.twin = copy.deepcopy(network.heads["q"].output)


def numpy_noise(self, steps):
    return steps.loss * np.random.uniform(1, 2)


def stepless(self, network):
    with_parameter(self, network)
    self.optimiser = torch.optim.SGD([self.offset])


def backward_only(self, steps):
    self.offset.backward()
    return steps.loss


@pytest.mark.slow
@pytest.mark.parametrize(
    "members, messages",
    [
        ({"build_modules": with_parameter}, ["offset never got a gradient"]),
        ({"build_modules": stepless, "loss": backward_only}, ["offset got a gradient, but never"]),
        ({"loss": count_calls}, ["calls changes during training", "update after a resume differs"]),
        ({"loss": create_late}, ["late.bias was created during", "late.weight was created during"]),
        ({"build_modules": in_a_list}, ["layers is a plain container of modules"]),
        ({"build_modules": with_twin}, ["twin.weight never got", "twin.bias never got"]),
        ({"loss": numpy_noise}, ["update after a resume differs"]),
    ],
)
def test_the_check_names_each_fault(members, messages):
    with pytest.raises(RbiError) as error:
        rbi.testing.check_algorithm(subclass("dqn", **members), config={"steps": 400})
    faults = sorted(str(error.value).splitlines()[1:], key=lambda line: "differs" in line)
    assert len(faults) == len(messages)
    assert all(any(message in fault for fault in faults) for message in messages)


def test_the_check_makes_enough_updates_with_the_long_sequences_of_a_config(monkeypatch):
    runs = []
    monkeypatch.setattr(rbi.testing, "train", lambda *a, **k: runs.append(a) or rbi.train(*a, **k))
    rbi.testing.check_algorithm("r2d2", config={"sequence": {"length": 96}, "steps": 2048})
    assert runs[0][2]["replay_ratio"] == 6


def test_the_check_needs_an_update():
    with pytest.raises(RbiError, match="no update in 64 steps"):
        rbi.testing.check_algorithm("dqn", config={"steps": 64})


SOURCE = """
import torch, rbi

class Mine(rbi.Algorithm):
    def build_modules(self, network):
        self.first = torch.nn.Linear(1, 1)
        {more}
"""


@pytest.mark.parametrize(
    "more, code, message",
    [
        ("self.second = torch.nn.Linear(1, 1)", 0, "lacks Mine.second, which starts afresh"),
        ("del self.first", 0, "Mine.first is no longer in the code"),
        ("self.first = torch.nn.Linear(2, 1)", 2, "saved with shape [1, 1], and now has [1, 2]"),
    ],
)
def test_a_resume_says_how_the_modules_have_changed(more, code, message, tmp_path, capsys):
    for folder, line, steps in (("a", "", 200), ("b", more, 300)):
        (tmp_path / folder).mkdir()
        (file := tmp_path / folder / "mine.py").write_text(SOURCE.format(more=line))
        found = commands.train(f"--run-dir {tmp_path}/run", f"{file}:Mine", steps=steps)
    assert (found, message in capsys.readouterr().err) == (code, True)


def test_a_setting_may_be_named_like_a_section_that_is_newer_than_release_0_3():
    names = {"data": str, "curriculum": float, "rnd": bool}
    values = {"data": "mine", "curriculum": 0.5, "rnd": True}
    settings = type(
        "Settings", (), {"__annotations__": names, "data": "", "curriculum": 0, "rnd": False}
    )
    config = values | {"replay.warmup": 100}
    run = rbi.train(
        subclass("dqn", Settings=settings),
        "CartPole-v1",
        config,
        preset="quick",
        steps=200,
        serial=True,
    )
    assert {key: run.config[key] for key in values} == values
