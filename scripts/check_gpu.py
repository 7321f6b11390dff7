"""Check that rbi works on this GPU, and measure its speed. It needs no network.

Usage: python scripts/check_gpu.py [CHECK ...] [--device cuda]

It prints the rows for docs/results/speed.md. A check that fails does not stop the others, but makes
the exit status 1. With --device cpu it only shows that the script itself works.
"""

import argparse
import itertools
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

import rbi
from benchmarks.figures import HEADER, Figure, interleaved, rate
from benchmarks.pong import actor_chunks, chunks_for, pong_config
from rbi.algorithms.registry import CONTINUOUS, NAMES, ON_POLICY
from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.runs.packing import unpack
from rbi.runtime.common.weights import to_arrays
from rbi.runtime.compilation.steps import Compiler
from rbi.runtime.learner.device_transfer import make_transfer
from rbi.runtime.learner.learner import Learner
from rbi.runtime.system.devices import describe, find_device
from rbi.runtime.system.resources import usable_cores

TARGET_SPEED, TARGET_SCORE, PONG_MINUTES, PONG_SEEDS = 150_000, 18, 1.5, 3
_LAUNCH_STEPS = 2048
_NATURE = {"optimiser.kind": "adam", "replay.capacity": 50_000}


@contextmanager
def learner_of(
    device: str, algorithm: str, game: str, preset: str, values: Mapping[str, Any] = {}
) -> Iterator[Learner]:
    """Yield a learner whose `step` has experience to train on, however often it is called."""
    is_fresh = algorithm in (*ON_POLICY, "pqn")
    own = {"learner.device": device} | ({} if is_fresh else {"replay.warmup": 0})
    setup = pong_config(preset, own | dict(values), algorithm, game)
    is_nature = (algorithm, game, preset) == ("ape", "pong", "paper")
    chunks = chunks_for("paper", 10_000) if is_nature else actor_chunks(setup)
    with closing(Learner(setup.config, setup.algorithm, setup.hardware)) as learner:
        step = learner.step

        def refilled_step(*_: object) -> dict[str, float]:
            while learner.is_compiling:
                time.sleep(0.1)
            if is_fresh or not learner.updates:
                for chunk in chunks if is_nature else _first(chunks, 2000):
                    learner.source.add(chunk, lag=0)
            return step()

        learner.step = refilled_step  # type: ignore[method-assign,assignment]
        yield learner


def _first(chunks: Iterator[Any], steps: int) -> Iterator[Any]:
    while steps > 0:
        yield (chunk := next(chunks))
        steps -= chunk.steps


def batches_arrive_unchanged(device: str) -> None:
    for algorithm, keeps_frames in itertools.product(("ape", "r2d2"), (False, True)):
        with learner_of("cpu", algorithm, "pong", "quick") as learner:
            learner.step()
            replay = learner.source.replay
            assert replay
            batches = [replay.sample_compressed()[0] for _ in range(8)]
        spec = pong_config("paper").algorithm.batch_spec
        transfer = make_transfer(find_device(device), spec, keeps_frames)
        # Send all the batches first, to expose a pinned buffer that is reused too soon.
        waits = [transfer.to_device(transfer.with_frames(one, replay.ring)) for one in batches]
        for batch, wait in zip(batches, waits, strict=True):
            np.testing.assert_equal(to_arrays(wait()), decoded(batch))


def both_precisions_agree_with_the_cpu(device: str) -> None:
    def first_loss(algorithm: str, device: str, precision: str) -> float:
        values = {"learner.precision": precision}
        with learner_of(device, algorithm, "pong", "quick", values) as learner:
            return next(filter(None, iter(learner.step, None)))["loss/total"]

    for algorithm in ("ape", "r2d2"):
        expected = first_loss(algorithm, "cpu", "float32")
        for precision, tolerance in (("float32", 0.01), ("bfloat16", 0.1)):
            found = first_loss(algorithm, device, precision)
            np.testing.assert_allclose(found, expected, rtol=tolerance)


def updates_never_wait_for_the_gpu(device: str) -> None:
    cases = ("ape", "adam"), ("ape", "rmsprop"), ("r2d2", "adam")
    for (algorithm, kind), compiles in itertools.product(cases, (False, True)):
        values = {"optimiser.kind": kind, "learner.compile": compiles}
        with learner_of(device, algorithm, "pong", "quick", values) as learner:
            for _ in range(4):
                learner.step()
            torch.cuda.set_sync_debug_mode("error")
            try:
                for _ in range(10):
                    learner.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")


def a_step_that_waits_stays_eager(device: str) -> None:
    """Capturing it would fail, and leave torch unable to draw random numbers on the GPU."""
    zero = torch.zeros(1, device=find_device(device))

    def copies(one: Tensor) -> Tensor:
        return torch.rand_like(one) + torch.tensor([1.0], device=one.device)

    def synchronises(one: Tensor) -> Tensor:
        torch.cuda.synchronize()
        return torch.rand_like(one)

    for step in (copies, synchronises):
        compiled = (compiler := Compiler("auto", zero.device))(step)
        assert len({compiled(zero).item() for _ in range(5)}) == 5 and not compiler.compiled_calls


def graphs_equal_eager_steps(device: str) -> None:
    """Compare the change in the weights after a few updates, for each family and an LSTM."""
    for algorithm in ("rbi", "r2d2", "rainbow", "ppo", "sac"):
        changes = []
        for compiles in (False, True):
            values = {"learner.compile": compiles, "optimiser.eps": 1e-3}
            with learner_of(device, algorithm, _game(algorithm), "quick", values) as learner:
                before = _all_weights(learner)
                for _ in range(8):
                    learner.step()
                changes.append(_all_weights(learner) - before)
        assert learner.compiler.compiled_calls, f"{algorithm} was not compiled."
        error = np.linalg.norm(changes[1] - changes[0]) / np.linalg.norm(changes[0])
        assert error < 0.02, f"{algorithm}'s weights moved differently, by {error:.1%}."


def runs_move_to_the_cpu_and_back(device: str) -> None:
    for algorithm in NAMES:
        is_fresh = algorithm in (*ON_POLICY, "pqn")
        values: dict[str, Any] = {"eval.at_start": False, "eval.episodes": 1, "log.every": 128}
        values |= {"batch": 128} if is_fresh else {"replay.warmup": 512, "replay_ratio": 2.0}
        with TemporaryDirectory() as folder:
            for launch, name in enumerate((device, "cpu", device), start=1):
                steps = _LAUNCH_STEPS * launch
                values |= {"learner.device": name, "actors.device": name, "steps": steps}
                options: dict[str, Any] = {"run_dir": folder, "serial": True, "quiet": True}
                run = rbi.train(algorithm, _game(algorithm), values, preset="quick", **options)
                names = run.metrics().query(f"step > {steps - _LAUNCH_STEPS}")["name"]
                assert run.steps == steps and names.str.startswith("loss/total").any(), algorithm


def samples_per_second(device: str) -> list[Figure]:
    """Time the learner of `ape` alone, with the Nature network and batches of 512."""
    variants = {
        "default settings": {},
        "`learner.compile = false`": {"learner.compile": False},
        "`learner.frames_on_gpu = false`": {"learner.frames_on_gpu": False},
    }
    with ExitStack() as stack:
        timings = {}
        for name, values in variants.items():
            learner = stack.enter_context(
                learner_of(device, "ape", "pong", "paper", _NATURE | values)
            )
            for _ in range(4):
                learner.step()
            compiles = values.get("learner.compile", device != "cpu")
            assert bool(learner.compiler.compiled_calls) == compiles
            timings[name] = rate(learner.step, size=512, seconds=1)
        speeds = interleaved(timings, rounds=5)
    return [
        Figure(f"Samples per second, {name}", "", found, None if variants[name] else TARGET_SPEED)
        for name, found in speeds.items()
    ]


def score_on_pong(device: str) -> list[Figure]:
    """Train `ape` with its `quick` preset until the time is up, and evaluate the last weights."""
    # The evaluators, on the CPU, could not keep up with the preset's evaluations.
    values = {"learner.device": device, "eval.at_start": False, "eval.every": 10**9}
    options: dict[str, Any] = {"preset": "quick", "max_minutes": PONG_MINUTES, "quiet": True}
    scores, details = [], []
    for seed in range(PONG_SEEDS):
        with TemporaryDirectory() as folder:
            run = rbi.train("ape", "pong", values, seed=seed, run_dir=folder, **options)
            score, seconds = run.evaluations()[["score", "seconds"]].mean()
            scores.append(score)
            details.append(f"{score:+.1f} at {run.steps:,} steps and {seconds:.0f} s")
    measure = f"Score on Pong within {60 * PONG_MINUTES:.0f} seconds, {usable_cores()} cores"
    return [Figure(measure, "", scores, TARGET_SCORE, "; ".join(details))]


def _game(algorithm: str) -> str:
    return "Pendulum-v1" if algorithm in CONTINUOUS else "CartPole-v1"


def _all_weights(learner: Learner) -> Any:
    arrays = unpack(learner.weights()).arrays  # In an order that varies.
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


_CHECKS: list[Callable[[str], list[Figure] | None]] = [
    batches_arrive_unchanged,
    both_precisions_agree_with_the_cpu,
    updates_never_wait_for_the_gpu,
    a_step_that_waits_stays_eager,
    graphs_equal_eager_steps,
    runs_move_to_the_cpu_and_back,
    samples_per_second,
    score_on_pong,
]
_NEED_A_GPU = (updates_never_wait_for_the_gpu, a_step_that_waits_stays_eager)


def main() -> None:
    checks = {check.__name__: check for check in _CHECKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"By default all: {', '.join(checks)}.")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(checks):
        parser.error(f"There is no check {min(unknown)}. --help lists them.")
    try:
        find_device(device := arguments.device)
    except RbiError as error:
        parser.error(str(error))
    hardware = pong_config("paper", {"learner.device": device}).hardware
    print(f"{describe(hardware, 1)}, torch {torch.__version__}\n\n{HEADER}", flush=True)
    has_failed = False
    for name in arguments.checks or checks:
        if device == "cpu" and checks[name] in _NEED_A_GPU:
            continue
        try:
            figures, outcome = checks[name](device), "Passed"
        except Exception:
            traceback.print_exc()
            figures, outcome, has_failed = None, "**Failed**", True
        rows = [figure.as_row() for figure in figures or ()]
        label = name.replace("_", " ").capitalize()
        print("\n".join(rows) or f"| {label} | | | | | {outcome} |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
