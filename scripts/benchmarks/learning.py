"""The time that it takes to learn Pong. Evaluation time is not counted, for rbi or its peers."""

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
from benchmarks.pong import pong_config
from benchmarks.runs import NO_EVALUATION
from rbi.runs.catalogue import Catalogue
from rbi.runs.packing import read_packed
from rbi.runs.record import Identity
from rbi.runtime.evaluation.evaluator import Evaluator

THRESHOLD, TARGET_MINUTES, MAX_MINUTES, SEEDS = 18, 10, 30, (0, 1, 2)
_IDENTIFIER = "benchmark"
"""The runs stay in the base directory, for `rbi plot --training --identifier benchmark`."""
_EVAL_EVERY = 25_000


class Pass(NamedTuple):
    """An evaluation that reached the threshold."""

    step: int
    minutes: float
    score: float


def pong(_rounds: int, peers: Peers) -> Iterator[Figure]:
    """Time `ape` to the threshold, and score Stable-Baselines3 after the same time."""
    ours = _minutes_to_threshold("ape", TARGET_MINUTES)
    yield ours
    budget = min(statistics.median(ours.values), MAX_MINUTES)
    for name in ("dqn", "ppo"):
        scores, steps = peers.call("scores", name=name, minutes=budget)
        measure = f"Score of Stable-Baselines3 {name.upper()} after {budget:.1f} minutes"
        yield Figure(
            measure, "", scores, None, f"One seed, {steps:,} steps; {len(scores)} episodes"
        )


def pong_rbi(_rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Time `rbi` to the threshold."""
    yield _minutes_to_threshold("rbi", None)


def _minutes_to_threshold(algorithm: str, target: float | None) -> Figure:
    passes = [_first_pass(algorithm, seed) for seed in SEEDS]
    minutes = [one.minutes if one else math.inf for one in passes]
    detail = "; ".join(f"{one.score:+.1f} at {one.step:,}" if one else "none" for one in passes)
    return Figure(
        f"Minutes to +{THRESHOLD} on Pong, `{algorithm}`", "", minutes, target, detail, True
    )


def _first_pass(algorithm: str, seed: int) -> Pass | None:
    """Train until an evaluation reaches the threshold, and return it, or None if none does."""
    passes, paused = [], 0.0

    def on_evaluation(evaluation: rbi.Evaluation) -> bool:
        """Score the run, and return whether to stop. The learner, and so the actors, wait."""
        nonlocal paused
        started, minutes = time.monotonic(), (evaluation.seconds - paused) / 60
        score = _score(algorithm, evaluation.step)
        paused += time.monotonic() - started
        progress = f"{score:+.1f} at {evaluation.step:,} steps and {minutes:.2f} minutes"
        if not math.isnan(score):
            print(f"{algorithm}, seed {seed}: {progress}", file=sys.stderr, flush=True)
        if score >= THRESHOLD:
            passes.append(Pass(evaluation.step, minutes, score))
        return bool(passes) or minutes > MAX_MINUTES

    values = NO_EVALUATION | {"learner.device": "cpu", "eval.every": _EVAL_EVERY}
    rbi.train(
        algorithm,
        "pong",
        values,
        on_evaluation,
        identifier=_IDENTIFIER,
        preset="quick",
        seed=seed,
        quiet=True,
    )
    return passes[0] if passes else None


def _score(algorithm: str, step: int) -> float:
    """Return the live run's mean score over ten episodes, or NaN while it loses in training."""
    identity = Identity(game="pong", algorithm=algorithm, identifier=_IDENTIFIER)
    run = Catalogue(None).experiment(identity, -1)
    if not rbi.Run(run.path).episodes()["score"].tail(5).mean() > 0:
        return math.nan
    setup, (snapshot,) = pong_config("quick", {}, algorithm), run.snapshots.glob(f"step-{step}-*")
    mode = setup.algorithm.eval_modes[0]
    with closing(Evaluator(setup.config, read_packed(snapshot), mode, step)) as evaluator:
        while evaluator.step():
            pass
    return statistics.mean(episode.score for episode in evaluator.episodes)
