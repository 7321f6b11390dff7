"""The time that it takes to learn Pong. For rbi and its peers alike, scoring is off the clock."""

import math
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import rbi
from benchmarks.figures import Figure
from benchmarks.peers import Peers
from benchmarks.pong import setup_of
from benchmarks.runs import NO_EVALUATION, PEER_OF
from rbi.runs.catalogue import Catalogue
from rbi.runs.packing import read_packed
from rbi.runs.record import Identity
from rbi.runtime.evaluation.evaluator import Evaluator

MARK, MINUTES, MOST_MINUTES, SEEDS = 18, 10, 30, (0, 1, 2)
_IDENTIFIER = "benchmark"
"""The runs stay in the base directory, for `rbi plot --training --identifier benchmark`."""
_LOOK_EVERY = 25_000


class Pass(NamedTuple):
    step: int
    minutes: float
    score: float


def pong(_rounds: int, peers: Peers) -> Iterator[Figure]:
    yield (ours := _minutes_to_mark("ape", MINUTES))
    given = min(statistics.median(ours.values), MOST_MINUTES)
    for name in PEER_OF.values():
        scores, steps = peers.call("scores", name=name, minutes=given)
        measure = f"Score of Stable-Baselines3 {name.upper()} after {given:.1f} minutes"
        yield Figure(measure, "", scores, None, f"One seed, {steps:,} steps; {len(scores)} games")


def pong_rbi(_rounds: int, _peers: Peers) -> Iterator[Figure]:
    yield _minutes_to_mark("rbi", None)


def _minutes_to_mark(algorithm: str, target: float | None) -> Figure:
    passes = [_first_pass(algorithm, seed) for seed in SEEDS]
    minutes = [one.minutes if one else math.inf for one in passes]
    detail = "; ".join(f"{one.score:+.1f} at {one.step:,}" if one else "none" for one in passes)
    return Figure(f"Minutes to +{MARK} on Pong, `{algorithm}`", "", minutes, target, detail, True)


def _first_pass(algorithm: str, seed: int) -> Pass | None:
    passes, paused = [], 0.0

    def look(moment: rbi.Evaluation) -> bool:
        """The learner waits for this, and so the actors soon do."""
        nonlocal paused
        started, minutes = time.monotonic(), (moment.seconds - paused) / 60
        score = _score(algorithm, moment.step)
        paused += time.monotonic() - started
        progress = f"{score:+.1f} at {moment.step:,} steps and {minutes:.2f} minutes"
        if not math.isnan(score):
            print(f"{algorithm}, seed {seed}: {progress}", file=sys.stderr, flush=True)
        if score >= MARK:
            passes.append(Pass(moment.step, minutes, score))
        return bool(passes) or minutes > MOST_MINUTES

    values = NO_EVALUATION | {"learner.device": "cpu", "eval.every": _LOOK_EVERY}
    rbi.train(
        algorithm,
        "pong",
        values,
        look,
        identifier=_IDENTIFIER,
        preset="quick",
        seed=seed,
        quiet=True,
    )
    return passes[0] if passes else None


def _score(algorithm: str, step: int) -> float:
    """The mean of ten games of the live run. They are not played while it loses in training."""
    identity = Identity(game="pong", algorithm=algorithm, identifier=_IDENTIFIER)
    run = Catalogue(None).experiment(identity, -1)
    if not rbi.Run(run.path).episodes()["score"].tail(5).mean() > 0:
        return math.nan
    setup, (snapshot,) = setup_of("quick", {}, algorithm), run.snapshots.glob(f"step-{step}-*")
    mode = setup.algorithm.eval_modes[0]
    with closing(Evaluator(setup.config, read_packed(snapshot), mode, step)) as evaluator:
        while evaluator.step():
            pass
    return statistics.mean(episode.score for episode in evaluator.episodes)
