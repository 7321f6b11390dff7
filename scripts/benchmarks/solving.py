"""The seconds from starting Python to a solved task: rbi's defaults against the RL Zoo's settings.

A task is solved when an evaluation first reaches its threshold. Every library is evaluated equally
often, the evaluations' time counts, and no compiler's cache is filled. Round n has seed n.
"""

import functools
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.figures import Figure, interleaved
from benchmarks.peers import NAMES, Peers

_TASKS = [
    {"algorithm": "sac", "game": "Pendulum-v1", "threshold": -200, "every": 1000},
    {"algorithm": "ppo", "game": "CartPole-v1", "threshold": 475, "every": 4096},
    {"algorithm": "dqn", "game": "CartPole-v1", "threshold": 475, "every": 4096},
]
_EPISODES, _TARGET = 20, 2.0
_OURS = """
import json, sys
import rbi

def train(algorithm, game, threshold, every, episodes, seed):
    def on_evaluation(evaluation):
        if solved := evaluation.score >= threshold:
            print(evaluation.step, flush=True)
        return solved

    values = {"eval.every": every, "eval.episodes": episodes, "learner.device": "cpu"}
    rbi.train(algorithm, game, values, on_evaluation, seed=seed, quiet=True)

train(**json.loads(sys.argv[1]))
"""


def solving(rounds: int, peers: Peers) -> Iterator[Figure]:
    for task in _TASKS:
        timers = {"rbi": _ours} | {
            library: functools.partial(_theirs, peers, library)
            for library in ("sbx", "stable_baselines3")
        }
        found = interleaved({name: _seeded(timer, task) for name, timer in timers.items()}, rounds)
        ours = found.pop("rbi")
        for library, theirs in found.items():
            # Equal seeds have nothing in common between libraries, so the medians are compared.
            ratio = statistics.median(theirs) / statistics.median(ours)
            detail = " and ".join(", ".join(f"{s:.0f}" for s in one) for one in (ours, theirs))
            measure = f"To solve {task['game']} with `{task['algorithm']}`"
            yield Figure(measure, NAMES[library], [ratio], _TARGET, f"{detail} s")


def _seeded(timer: Any, task: dict[str, Any]) -> Any:
    seeds = itertools.count()
    return lambda: timer(task | {"episodes": _EPISODES, "seed": next(seeds)})


def _ours(task: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        names = ("RBI_BASE_DIR", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR")
        environment, started = os.environ | dict.fromkeys(names, folder), time.perf_counter()
        command = [sys.executable, "-c", _OURS, json.dumps(task)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            assert process.stdout
            return time.perf_counter() - started if process.stdout.readline() else math.inf


def _theirs(peers: Peers, library: str, task: dict[str, Any]) -> float:
    with peers.serving("solves", library=library, **task) as result:
        started = time.perf_counter()
        return time.perf_counter() - started if result() else math.inf
