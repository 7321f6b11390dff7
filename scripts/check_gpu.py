"""Check the GPU code path, and time it. Usage: python scripts/check_gpu.py [--device cuda]

With --device cpu it only shows that the script itself works.
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch

import rbi
from benchmarks.figures import rate
from benchmarks.pong import chunks_for, pong_config
from rbi.algorithms.registry import CONTINUOUS, NAMES
from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.runtime.common.weights import to_arrays
from rbi.runtime.learner.device_transfer import make_transfer
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.replay_source import ReplaySource
from rbi.runtime.system.devices import find_device

TARGET_SPEED = 50_000


@contextmanager
def nature_learner(device: str, values: Mapping[str, Any] = {}) -> Iterator[Learner]:
    """Yield an Ape-X learner with the Nature DQN network and 10,000 steps of Pong in replay."""
    defaults = {"learner.device": device, "optimiser.kind": "adam", "replay.capacity": 50_000}
    setup = pong_config("paper", defaults | dict(values))
    with closing(Learner(setup.config, setup.algorithm, setup.hardware)) as learner:
        for chunk in chunks_for("paper", 10_000):
            learner.add_chunk(chunk)
        yield learner


def batches_arrive_unchanged(device: str) -> None:
    """Check that batches on the device equal the same batches decoded on the CPU."""
    with nature_learner("cpu") as learner:
        assert isinstance(learner.source, ReplaySource)
        batches = [learner.source.replay.sample_compressed()[0] for _ in range(8)]
    transfer = make_transfer(find_device(device), pong_config("paper").algorithm.batch_spec)
    # Send all the batches first, to expose a pinned buffer that is reused too soon.
    for batch, wait in [(batch, transfer.to_device(batch)) for batch in batches]:
        np.testing.assert_equal(to_arrays(wait()), decoded(batch))


def both_precisions_agree_with_the_cpu(device: str) -> None:
    """Check the first loss, in float32 and in bfloat16, against the CPU's in float32."""

    def first_loss(device_name: str, precision: str) -> float:
        with nature_learner(device_name, {"learner.precision": precision}) as learner:
            return next(filter(None, iter(learner.step, None)))["loss/total"]

    expected = first_loss("cpu", "float32")
    for precision, tolerance in (("float32", 0.01), ("bfloat16", 0.1)):
        np.testing.assert_allclose(first_loss(device, precision), expected, rtol=tolerance)


def updates_never_wait_for_the_device(device: str) -> None:
    """Check that no update makes the host synchronise with the GPU."""
    for kind in ("adam", "rmsprop"):
        with nature_learner(device, {"optimiser.kind": kind}) as learner:
            learner.step()
            torch.cuda.set_sync_debug_mode("error")
            try:
                for _ in range(10):
                    learner.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")


def runs_move_to_the_cpu_and_back(device: str) -> None:
    """Check that every algorithm trains on the device, resumes on the CPU, and resumes back."""
    for algorithm in NAMES:
        game = "Pendulum-v1" if algorithm in CONTINUOUS else "CartPole-v1"
        with tempfile.TemporaryDirectory() as folder:
            for launch, device_name in enumerate((device, "cpu", device), start=1):
                config = {
                    "learner.device": device_name,
                    "actors.device": device_name,
                    "actors.count": 1,
                }
                steps = 2048 * launch
                run = rbi.train(
                    *(algorithm, game, config),
                    preset="quick",
                    steps=steps,
                    run_dir=folder,
                    quiet=True,
                )
                losses = run.metrics().query(f"step > {steps - 2048}")
                losses = losses[losses["name"].str.startswith("loss/total")]
                assert (run.state, run.steps, len(losses) > 0) == ("finished", steps, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    try:
        find_device(device)
    except RbiError as error:
        parser.error(str(error))
    for check in (
        batches_arrive_unchanged,
        both_precisions_agree_with_the_cpu,
        updates_never_wait_for_the_device,
        runs_move_to_the_cpu_and_back,
    ):
        name = check.__name__.replace("_", " ")
        if device == "cpu" and check is updates_never_wait_for_the_device:
            print(f"Skipped on a CPU: {name}.", flush=True)
            continue
        check(device)
        print(f"Passed: {name}.", flush=True)
    for compiles in (False, True):
        with nature_learner(device, {"learner.compile": compiles}) as learner:
            for _ in range(3):
                learner.step()
            speed = rate(learner.step, size=512, seconds=5)()
        print(
            f"learner.compile = {compiles}: {speed:,.0f} samples/s; the target is {TARGET_SPEED:,}."
        )


if __name__ == "__main__":
    main()
