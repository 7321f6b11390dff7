"""Settle whether rbi works on this GPU, and how fast it is, in ten minutes and with no network.

Usage: python scripts/check_gpu.py [--device cuda]

It prints the rows for docs/results/speed.md. A check that fails does not stop the others, but makes
the exit status 1. With --device cpu it only shows that the script itself works.
"""

import argparse
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import rbi
from benchmarks.figures import HEADER, Figure, rate
from benchmarks.pong import actor_chunks, chunks_for, pong_config
from rbi.algorithms.registry import CONTINUOUS, NAMES, ON_POLICY
from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.runs.packing import unpack
from rbi.runtime.common.weights import to_arrays
from rbi.runtime.learner.device_transfer import make_transfer
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.replay_source import ReplaySource
from rbi.runtime.system.devices import describe, find_device
from rbi.runtime.system.resources import usable_cores

TARGET_SPEED, TARGET_SECONDS, THRESHOLD = 150_000, 90, 18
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
    chunks = chunks_for("paper", 10_000) if is_nature else _first(actor_chunks(setup), 2000)
    with closing(Learner(setup.config, setup.algorithm, setup.hardware)) as learner:
        played, step = list(chunks), learner.step

        def refilled_step(*_: object) -> dict[str, float]:
            while learner.is_compiling:
                time.sleep(0.1)
            for chunk in played if is_fresh or not learner.updates else ():
                learner.source.add(chunk, lag=0)
            return step()

        learner.step = refilled_step  # type: ignore[method-assign,assignment]
        yield learner


def _first(chunks: Iterator[Any], steps: int) -> Iterator[Any]:
    while steps > 0:
        yield (chunk := next(chunks))
        steps -= chunk.steps


def batches_arrive_unchanged(device: str) -> None:
    for algorithm in ("ape", "r2d2"):
        with learner_of("cpu", algorithm, "pong", "quick") as learner:
            learner.step()
            assert isinstance(learner.source, ReplaySource)
            batches = [learner.source.replay.sample_compressed()[0] for _ in range(8)]
        transfer = make_transfer(find_device(device), pong_config("paper").algorithm.batch_spec)
        # Send all the batches first, to expose a pinned buffer that is reused too soon.
        for batch, wait in [(batch, transfer.to_device(batch)) for batch in batches]:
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
    for algorithm, kind in (("ape", "adam"), ("ape", "rmsprop"), ("r2d2", "adam")):
        with learner_of(device, algorithm, "pong", "quick", {"optimiser.kind": kind}) as learner:
            learner.step()
            torch.cuda.set_sync_debug_mode("error")
            try:
                for _ in range(10):
                    learner.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")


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
                steps = 1024 * launch
                values |= {"learner.device": name, "actors.device": name, "steps": steps}
                options: dict[str, Any] = {"run_dir": folder, "serial": True, "quiet": True}
                run = rbi.train(algorithm, _game(algorithm), values, preset="quick", **options)
                names = run.metrics().query(f"step > {steps - 1024}")["name"]
                assert run.steps == steps and names.str.startswith("loss/total").any(), algorithm


def samples_per_second(device: str, compiles: bool) -> Figure:
    values = _NATURE | {"learner.compile": compiles}
    with learner_of(device, "ape", "pong", "paper", values) as learner:
        for _ in range(4):
            learner.step()
        speeds = [rate(learner.step, size=512, seconds=2)() for _ in range(3)]
    assert bool(learner.compiler.compiled_calls) == compiles
    measure = f"Samples a second, Nature network, {'CUDA graph' if compiles else 'eager'}"
    return Figure(measure, "", speeds, TARGET_SPEED)


def seconds_to_learn_pong(device: str, minutes: float) -> Figure:
    """Train `ape` until an evaluation reaches the threshold. Start-up is not counted."""
    results = []

    def on_evaluation(evaluation: rbi.Evaluation) -> bool:
        results.append(evaluation)
        return evaluation.score >= THRESHOLD

    values = {"learner.device": device, "learner.compile": True, "eval.every": 25_000}
    with TemporaryDirectory() as folder:
        options: dict[str, Any] = {"run_dir": folder, "max_minutes": minutes, "quiet": True}
        rbi.train("ape", "pong", values, on_evaluation, preset="quick", seed=0, **options)
    passed = [one for one in results if one.score >= THRESHOLD]
    last = (passed or results[-1:])[0]
    measure = f"Seconds to +{THRESHOLD} on Pong, `ape`, {usable_cores()} cores"
    detail = f"{last.score:+.1f} at {last.step:,} steps and {last.seconds:.0f} s"
    return Figure(measure, "", [last.seconds if passed else np.inf], TARGET_SECONDS, detail, True)


def _game(algorithm: str) -> str:
    return "Pendulum-v1" if algorithm in CONTINUOUS else "CartPole-v1"


def _all_weights(learner: Learner) -> Any:
    arrays = unpack(learner.weights()).arrays  # In an order that varies.
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--pong-minutes", type=float, default=4, help="The limit for Pong.")
    arguments = parser.parse_args()
    try:
        find_device(device := arguments.device)
    except RbiError as error:
        parser.error(str(error))
    hardware = pong_config("paper", {"learner.device": device}).hardware
    print(f"{describe(hardware, 1)}, torch {torch.__version__}\n\n{HEADER}", flush=True)
    checks: list[partial[Any]] = [
        partial(batches_arrive_unchanged),
        partial(both_precisions_agree_with_the_cpu),
        *[partial(updates_never_wait_for_the_gpu)] * (device != "cpu"),
        partial(graphs_equal_eager_steps),
        partial(runs_move_to_the_cpu_and_back),
        partial(samples_per_second, compiles=False),
        partial(samples_per_second, compiles=True),
        partial(seconds_to_learn_pong, minutes=arguments.pong_minutes),
    ]
    has_failed = False
    for check in checks:
        name, outcome = check.func.__name__.replace("_", " ").capitalize(), "Passed"
        try:
            figure = check(device)
        except Exception:
            traceback.print_exc()
            figure, outcome, has_failed = None, "**Failed**", True
        print(figure.as_row() if figure else f"| {name} | | | | | {outcome} |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
