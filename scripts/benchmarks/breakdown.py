"""Where the time of the whole runs goes, with all the work done in turn on one core."""

import itertools
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

import torch

from benchmarks.figures import Figure
from benchmarks.peers import Peers
from benchmarks.pong import play, setup_of
from benchmarks.runs import LIKE_SB3, PRECISIONS
from rbi.experience.chunk import Chunk
from rbi.runtime.learner.learner import Learner
from rbi.runtime.system.devices import torch_threads

_STEPS = {"ape": 128, "ppo": 1024}
"""Few, since reading a profile is slow."""
_KERNELS = ("aten::mkldnn_convolution", "aten::convolution_backward", "aten::mm", "aten::addmm")


def breakdown(rounds: int, _peers: Peers) -> Iterator[Figure]:
    for algorithm in LIKE_SB3:
        for precision in PRECISIONS:
            with torch_threads(1):
                found = _milliseconds_a_step(algorithm, precision, rounds)
            kernels, others, acting = map(statistics.median, zip(*found, strict=True))
            detail = f"Products {kernels:.2f}, the learner's rest {others:.2f}, acting {acting:.2f}"
            measure = f"Milliseconds of a core for a step, `{algorithm}`, {precision}"
            yield Figure(measure, "", [sum(one) for one in found], None, detail, True)


def _milliseconds_a_step(
    algorithm: str, precision: str, rounds: int
) -> list[tuple[float, float, float]]:
    """For each round: the learner's convolutions and matrix products, its rest, and acting."""
    values = LIKE_SB3[algorithm] | {"learner.precision": precision, "learner.prefetch": False}
    if algorithm == "ppo":
        values["max_policy_lag"] = 1000  # The chunks all claim to come from the first weights.
    setup, steps = setup_of("paper", values, algorithm), _STEPS[algorithm]
    chunks, found = play(setup), []

    def act() -> list[Chunk]:
        first = next(chunks)
        return [first, *itertools.islice(chunks, steps // first.steps - 1)]

    def learn(played: list[Chunk]) -> None:
        for chunk in played:
            learner.add_chunk(chunk)
            while learner.source.must_train:
                learner.step()

    with closing(Learner(setup.config, setup.algorithm, setup.hardware)) as learner:
        while not learner.updates:
            learn(act())
        for _ in range(rounds):
            started, played, acted = time.perf_counter(), act(), time.perf_counter()
            learn(played)
            learning, played = time.perf_counter() - acted, act()
            with torch.profiler.profile() as profile:  # It slows all but the kernels down.
                learn(played)
            events = [one for one in profile.key_averages() if one.key in _KERNELS]
            kernels, each = sum(one.self_cpu_time_total for one in events) / 1e6, 1000 / steps
            found.append((kernels * each, (learning - kernels) * each, (acted - started) * each))
    return found
