"""The speed of whole runs, beside Stable-Baselines3 with the RL Zoo's settings."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import rbi
from benchmarks.figures import Figure, interleaved, speed_ratio
from benchmarks.peers import Peers
from rbi.runtime.system.devices import CPU, has_bfloat16

LIKE_SB3: dict[str, dict[str, Any]] = {
    "ape": {
        "batch": 32,
        "replay_ratio": 8,
        "n_step": 1,
        "double": False,
        "dueling": False,
        "loss": "huber",
        "target_every": 250,
        "optimiser.kind": "adam",
        "optimiser.max_grad_norm": 10,
        "replay.capacity": 100_000,
        "replay.warmup": 1024,
        "actors.chunk_steps": 4,
    },
    "ppo": {},
    "sac": {"replay.warmup": 1024},
}
"""Overrides of the `paper` presets. `ape` keeps its prioritised replay, which SB3's DQN lacks."""
PEER_OF = {"ape": "dqn", "ppo": "ppo", "sac": "sac"}
TIMED_STEPS = {"ape": (1536, 4096), "ppo": (1024, 5120), "sac": (1280, 2560)}
"""The steps at which timing starts and ends, so that start-up and warm-up do not count."""
TARGETS = {"float32": 1.5, "bfloat16": 2.5}
SAC_TARGET = 1.5
"""SAC's target in either precision. Both sides make one update for each step."""
PRECISIONS = list(TARGETS)[: 1 + has_bfloat16(CPU)]
NO_EVALUATION = {
    "eval.at_start": False,
    "eval.episodes": 1,
    "eval.max_frames": 4,
    "eval.workers": 0,
}


def whole_run(algorithm: str, rounds: int, peers: Peers) -> Iterator[Figure]:
    """Compare a run's steps per second with Stable-Baselines3's, in each precision."""
    start, end = TIMED_STEPS[algorithm]
    theirs = functools.partial(peers.call, "speed", name=PEER_OF[algorithm], start=start, end=end)
    ours = {name: functools.partial(_speed, algorithm, name) for name in PRECISIONS}
    found = interleaved({"peer": theirs, **ours}, rounds)
    for name in PRECISIONS:
        against = f"Stable-Baselines3 {PEER_OF[algorithm].upper()}"
        measure = f"Whole run, `{algorithm}`, {name}"
        target = SAC_TARGET if algorithm == "sac" else TARGETS[name]
        yield speed_ratio(measure, against, found[name], found["peer"], target, "steps/s")


def _speed(algorithm: str, precision: str) -> float:
    start, end = TIMED_STEPS[algorithm]
    values = (
        NO_EVALUATION | LIKE_SB3[algorithm] | {"learner.precision": precision, "log.every": 256}
    )
    with tempfile.TemporaryDirectory() as folder:
        game = "Pendulum-v1" if algorithm == "sac" else "pong"
        command = [sys.executable, "-m", "rbi", "train", algorithm, "benchmark", game]
        command += ["--preset=paper", "--device=cpu", f"--steps={end}", f"--run-dir={folder}"]
        command += [f"--set={key}={value}" for key, value in values.items()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rows = rbi.Run(folder).metrics().drop_duplicates("step")
    then, now = np.interp([start, end], rows["step"], rows["seconds"])
    return (end - start) / (now - then)
