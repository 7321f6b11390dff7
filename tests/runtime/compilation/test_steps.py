"""A compiled step against the eager one, and what decides whether a step is compiled."""

import logging
import os
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rbi
from rbi.algorithms.registry import NAMES
from rbi.config.keys import keys_of
from rbi.runs.packing import unpack
from rbi.runtime.compilation import builds, steps, variants
from rbi.runtime.compilation.steps import Compiler
from rbi.runtime.compilation.tracing import function_of
from rbi.runtime.launch.objects import reference_to
from rbi.runtime.system.devices import CPU
from tests.support.commands import ENDLESS, is_gone, runs, train, wait_until
from tests.support.hooks import subclass
from tests.support.learners import small_bench, update

SEEN, RNG, WEIGHT = [], np.random.default_rng(0), 0.5
WIDE = {"batch": 128, "network.hidden": [256, 256]}
# Unless it is mended, inductor reads this step's rerouted policy before a scatter has filled it.
SCATTERED = {"batch": 128, "value.scale": "auto", "network.head_hidden": [], "rbi.reanalyse": 0.5}
SCATTERED |= {f"schedule.rbi.{key}": [[1.0, 1.0]] for key in ("reanalyse", "c_greedy", "c_max")}


@pytest.fixture
def interpreted(monkeypatch):
    """Run each recorded graph in Python, which checks all but the minute in the C++ compiler."""

    def build(code, _):
        return SimpleNamespace(
            path=SimpleNamespace(exists=lambda: True, forward=function_of(code)),
            poll=lambda is_urgent: True,
            close=lambda: None,
        )

    def library(path, _):
        return torch.no_grad()(lambda arguments: path.forward(None, *arguments))

    monkeypatch.setattr(variants, "Build", build)
    monkeypatch.setattr(variants, "Library", library)
    monkeypatch.setattr(variants, "require_compiler", lambda: None)


def assert_equals_eager(algorithm, values=(), updates=10, **more):
    """Train with and without compiling, and return how many steps were compiled ones."""
    results = []
    for compiles in (False, True):
        random.seed(0)
        # With a tiny epsilon, Adam would blow a gradient that is all rounding up to a whole step.
        own = {"learner.compile": compiles, "optimiser.eps": 1e-4}
        bench = small_bench(algorithm, own | dict(values), **more)
        metrics = [update(bench) for _ in range(updates)]
        results.append((metrics, unpack(bench.learner.state()).arrays))
        bench.learner.close()
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-4)
    return bench.learner.compiler.compiled_calls


def every_schedule(algorithm):
    """Schedules that move each of an algorithm's numbers that can have one."""
    config = small_bench(algorithm).config
    values = config.values()
    keys = [name for name, key in keys_of(type(config.agent)).items() if key.can_be_scheduled]
    own = [key for key in keys if key != "n_step" and not key.startswith(("rnd.", "munchausen."))]
    return {f"schedule.{key}": [[0.2, 0.9 * values[key] + 0.001]] for key in own}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [name for name in NAMES if name != "spr"])
def test_the_recorded_graph_of_each_algorithm_equals_its_eager_step(interpreted, algorithm):
    values = {"whole_episodes": False} if algorithm == "reinforce" else {}
    assert assert_equals_eager(algorithm, values) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["rbi", "ppo", "sac", "td3"])
def test_a_recorded_graph_follows_every_schedule(interpreted, algorithm):
    assert assert_equals_eager(algorithm, every_schedule(algorithm)) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["rbi", "tqc"])
def test_a_recorded_graph_follows_the_scale_of_the_rewards(interpreted, algorithm):
    values = {"value.scale": "auto", "replay_ratio": 0.25}  # New rewards before each update.
    assert assert_equals_eager(algorithm, values) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, values",
    [
        ("drq", {}),
        ("rainbow", {"random_shift": 2, "optimiser.kind": "rmsprop", "munchausen.enabled": True}),
        ("ppo", {"network.lstm": 8, "minibatches": 1}),
    ],
)
def test_a_recorded_graph_on_images_equals_its_eager_step(interpreted, algorithm, values):
    assert assert_equals_eager(algorithm, values, images=True) >= 3


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "algorithm, values, images",
    [
        ("sac", WIDE | {"policy.update_every": 1, "optimiser.weight_decay": 0.1}, False),
        ("rbi", SCATTERED, False),
        ("drq", {"average_over": 5, "network.head_hidden": [8], "network.pooling": [2]}, True),
    ],
)
def test_the_compiled_step_equals_the_eager_one_and_is_cached(algorithm, values, images, caplog):
    caplog.set_level(logging.INFO)
    for builds_so_far in (1, 1):
        assert assert_equals_eager(algorithm, values, images=images) == 7
        assert caplog.text.count("is being compiled") == builds_so_far
    assert [path.suffix for path in builds.cache_directory().iterdir()] == [".so"]


def halve_a_result(results, _):
    results[0] *= 0.5


def spoil_a_bias(_, arguments):
    next(one for one in reversed(arguments) if one.shape == (4,) and one.is_floating_point()).add_(
        1
    )


@pytest.mark.parametrize("fault", [halve_a_result, spoil_a_bias])
def test_a_build_that_computes_something_else_is_never_used(
    interpreted, fault, monkeypatch, caplog
):
    sound = variants.Library

    def faulty(*path_and_outputs):
        def run(arguments):
            results = sound(*path_and_outputs)(arguments)
            fault(results, arguments)
            return results

        return run

    monkeypatch.setattr(variants, "Library", faulty)
    assert assert_equals_eager("ape", (), 6) == 0
    assert caplog.text.count("the compiler's result differs") == 1


@pytest.mark.slow
def test_a_recorded_step_skips_an_overflow(interpreted):
    bench = small_bench("ape", {"learner.compile": True, "replay.lookahead": 0, "average_over": 1})
    for _ in range(4):
        update(bench)
    before = {name: one.clone() for name, one in bench.learner.trainer.weights().items()}
    bench.learner.source.replay.ring.columns["reward"][:] = np.inf
    assert (bench.learner.step(), bench.learner.compiler.compiled_calls) == ({}, 2)
    torch.testing.assert_close(dict(bench.learner.trainer.weights()), before, rtol=0, atol=0)


class Weighted(rbi.Algorithm):
    base = "ape"

    class Settings:
        weight: float = 0.5

    def build_modules(self, network):
        self.layer = torch.nn.Linear(network.feature_size, 1)

    def loss(self, steps):
        terms = [self.layer(steps.features)[..., 0].square() * k for k in (1, WEIGHT)]
        return steps.loss + self.settings.weight * sum(terms)


@pytest.mark.slow
@pytest.mark.parametrize("base", ["ape", "ppo", "sac"])
def test_a_users_loss_and_module_are_compiled_too(interpreted, base):
    own = type("Own", (Weighted,), {"base": base, "__module__": __name__})
    globals()["Own"] = own
    assert assert_equals_eager(reference_to(own), base=base) >= 3


def test_a_scheduled_setting_that_a_hook_reads_keeps_the_step_eager(interpreted, caplog):
    values = {"schedule.weight": [[0.1, 5.0]]}
    assert assert_equals_eager(reference_to(Weighted), values, 5, base="ape") == 0
    assert "Weighted.loss reads `weight`, which changes during the run" in caplog.text


def test_so_do_settings_that_a_hook_passes_on(interpreted, caplog):
    own = subclass("ape", loss=lambda self, steps: steps.loss * len([self.settings]))
    values = {"schedule.discount": [[0.1, 0.5]]}
    assert assert_equals_eager(reference_to(own), values, 5, base="ape") == 0
    assert "passes on `settings`" in caplog.text


def counts(self, steps):
    self.calls = getattr(self, "calls", 0) + 1
    return steps.loss * self.calls


def appends(self, steps):
    SEEN.append(1)
    return steps.loss


def through_a_helper(self, steps):
    return steps.loss * a_random_number()


def a_random_number():
    return random.random()


def closure():
    calls = 0

    def loss(self, steps):
        nonlocal calls
        calls += 1
        return steps.loss

    return loss


@pytest.mark.parametrize(
    "hooks, reason",
    [
        ({"loss": counts}, "counts sets `calls`"),
        ({"loss": closure()}, "`calls`"),
        ({"loss": appends}, "appends uses `SEEN`"),
        ({"loss": through_a_helper}, "a_random_number uses `random`"),
        ({"loss": lambda _, s: s.loss + 0 * RNG.random()}, "uses `RNG`"),
        ({"loss": lambda _, s: s.loss + 0 * time.time()}, "uses `time`"),
        ({"loss": lambda _, s: print() or s.loss}, "uses `print`"),
        ({"loss": lambda _, s: s.loss * s.progress.updates}, "reads `progress`"),
        ({"loss": lambda me, s: me.log.append(1) or s.loss, "log": []}, "uses `log`"),
        ({"loss": lambda _, s: s.loss / s.loss.max().item()}, "test_steps.py, line"),
        ({"loss": lambda _, s: s.loss if s.valid.all() else 2 * s.loss}, "reads a tensor's value"),
        ({"loss": lambda _, s: s.loss * s.loss.tolist()[0][0]}, "a tensor's values"),
        ({"loss": lambda _, s: s.loss + s.loss[s.valid].mean()}, "selects by a mask"),
        ({"loss": lambda _, s: s.loss * len(s.action.unique())}, "whose shape varies"),
        ({"after_update": lambda *_: None}, "after_update may change what it does"),
    ],
)
def test_a_hook_that_a_recording_would_get_wrong_stays_eager(interpreted, hooks, reason, caplog):
    assert assert_equals_eager(reference_to(subclass("ape", **hooks)), (), 5, base="ape") == 0
    (message,) = [line for line in caplog.messages if "is not compiled" in line]
    assert reason in message


def test_an_optimiser_of_torch_stays_eager(interpreted, caplog):
    assert assert_equals_eager("ape", {"optimiser.kind": "RAdam"}, 5) == 0
    assert 'its optimiser is not "adam" or "rmsprop"' in caplog.text


@pytest.mark.parametrize(
    "compiler, reason",
    [
        ("no-such-compiler", "there is no C++ compiler 'no-such-compiler'"),
        pytest.param("false", "compiling it failed", marks=pytest.mark.slow),
    ],
)
def test_without_a_working_compiler_it_stays_eager_and_says_so_once(
    compiler, reason, monkeypatch, capsys
):
    monkeypatch.setenv("CXX", compiler)
    assert train("--set learner.compile=true") == 0
    output = "".join(capsys.readouterr())
    assert (output.count("is not compiled"), reason in output) == (1, True)
    assert not list(builds.cache_directory().glob("*"))


@pytest.mark.parametrize("planned, compiles", [(25_000, False), (40_000, True)])
def test_a_serial_run_compiles_by_its_length_alone(interpreted, planned, compiles):
    compiler, total = Compiler("auto", CPU, is_serial=True), torch.zeros(())
    step = compiler(total.add_)
    for call in range(1100):
        assert compiler.is_ready(call / planned)
        step(1.0)
    assert (float(total), compiler.compiled_calls) == (1100, 97 if compiles else 0)


@pytest.mark.parametrize("fraction, compiles", [(0.1, False), (0.01, True)])
def test_otherwise_it_compiles_by_the_time_that_is_left(fraction, compiles, monkeypatch):
    clock = iter([0, 5])
    monkeypatch.setattr(steps, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    compiler = Compiler("auto", CPU)
    compiler.is_ready(0.5)
    compiler(lambda: None)()
    compiler.is_ready(0.5 + fraction)
    assert compiler.is_recording == compiles


@pytest.mark.slow
def test_each_shape_gets_its_own_variant_up_to_a_limit(interpreted):
    compiler = Compiler(True, CPU)
    step = compiler(lambda values, scale: values.sum() * scale)
    for size in range(1, 10):
        for scale in (1.0, 2.0, 3.0, 4.0):
            compiler.is_ready(0)
            assert step(torch.ones(size), scale) == size * scale
    assert compiler.compiled_calls == 6


@pytest.mark.parametrize(
    "step, argument, reason",
    [
        (torch.Tensor.detach, lambda _: torch.ones(1, requires_grad=True), "has a gradient"),
        (torch.nn.Linear(1, 1), lambda _: torch.ones(1), "is not detached"),
        (torch.from_numpy, lambda _: np.ones(1), "no tensor or constant"),
        (torch.Tensor.zero_, lambda _: torch.ones(1), "changes its arguments"),
        (torch.ones, lambda call: call, "keep changing"),
    ],
)
def test_arguments_and_results_that_rule_compiling_out(interpreted, step, argument, reason, caplog):
    compiled = Compiler(True, CPU)(step)
    for call in range(1002):
        torch.testing.assert_close(compiled(argument(call)), step(argument(call)))
    (message,) = caplog.messages
    assert reason in message


def test_a_build_removes_the_folders_that_were_abandoned_long_ago():
    old, recent = (builds.cache_directory() / f"building-{name}" for name in ("old", "recent"))
    for folder in (old, recent):
        folder.mkdir(parents=True)
    os.utime(old, (0, 0))
    build = builds.Build("", [])
    build.poll(is_urgent=False)
    build.close()
    assert list(builds.cache_directory().iterdir()) == [recent]


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_build_ends_with_its_learner(shell, end):
    process = shell.rbi(f"train ape demo CartPole-v1 {ENDLESS} --set learner.compile=true")
    (build,) = wait_until(lambda: process.children_with("rbi.runtime.compilation.main"))
    getattr(process, end)()
    wait_until(lambda: is_gone(build))
    assert not list(builds.cache_directory().rglob("step.*"))
    if end == "terminate":
        wait_until(lambda: runs()[0].state == "stopped")
