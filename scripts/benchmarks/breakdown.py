"""A profile of the whole-run benchmarks, with acting and eager learning in turn on one core."""

import itertools
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

import torch

from benchmarks.figures import Figure
from benchmarks.peers import Peers
from benchmarks.pong import actor_chunks, pong_config
from benchmarks.runs import PRECISIONS, RACES
from rbi.experience.chunk import Chunk
from rbi.runtime.learner.learner import Learner
from rbi.runtime.system.devices import torch_threads

_STEPS = {"ape": 128, "ppo": 1024}
"""The steps per round. They are few, since reading a profile is slow."""
_KERNELS = ("aten::mkldnn_convolution", "aten::convolution_backward", "aten::mm", "aten::addmm")


def breakdown(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Measure the CPU time per environment step, for each algorithm and precision."""
    for algorithm in _STEPS:
        for precision in PRECISIONS:
            with torch_threads(1):
                timings = _milliseconds_per_step(algorithm, precision, rounds)
            kernels, others, acting = map(statistics.median, zip(*timings, strict=True))
            detail = f"Products {kernels:.2f}, the learner's rest {others:.2f}, acting {acting:.2f}"
            measure = f"Milliseconds of a core for a step, `{algorithm}`, {precision}"
            yield Figure(measure, "", [sum(one) for one in timings], None, detail, True)


def _milliseconds_per_step(
    algorithm: str, precision: str, rounds: int
) -> list[tuple[float, float, float]]:
    """Return each round's times for the learner's kernels, the rest of the learner, and acting.

    The kernels are the convolutions and matrix products.
    """
    values = RACES[f"{algorithm}-pong"].values | {
        "learner.precision": precision,
        "learner.prefetch": False,
    }
    if algorithm == "ppo":
        values["max_policy_lag"] = 1000  # The chunks all claim to come from the first weights.
    setup, steps = pong_config("paper", values, algorithm), _STEPS[algorithm]
    chunks, timings = actor_chunks(setup), []

    def act() -> list[Chunk]:
        first = next(chunks)
        return [first, *itertools.islice(chunks, steps // first.steps - 1)]

    def learn(collected: list[Chunk]) -> None:
        for chunk in collected:
            learner.add_chunk(chunk)
            while learner.source.must_train:
                learner.step()

    with closing(Learner(setup.config, setup.algorithm, setup.hardware)) as learner:
        while not learner.updates:
            learn(act())
        for _ in range(rounds):
            started = time.perf_counter()
            collected = act()
            acted = time.perf_counter()
            learn(collected)
            learning, collected = time.perf_counter() - acted, act()
            with (
                torch.profiler.profile() as profile
            ):  # Profiling distorts all times but the kernels'.
                learn(collected)
            events = [one for one in profile.key_averages() if one.key in _KERNELS]
            kernels = sum(one.self_cpu_time_total for one in events) / 1e6
            ms = 1000 / steps  # From seconds in all to milliseconds per step.
            timings.append((kernels * ms, (learning - kernels) * ms, (acted - started) * ms))
    return timings
