"""The speed of whole runs, beside the peers with equal settings."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import rbi
from benchmarks.figures import Figure, interleaved, speed_ratio
from benchmarks.peer_models import WARMUP
from benchmarks.peers import NAMES, Peers
from rbi.runtime.system.devices import CPU, has_bfloat16


class Race(NamedTuple):
    """One algorithm on one game, with the `paper` preset changed to the peers' settings."""

    algorithm: str
    game: str
    values: dict[str, Any]
    start: int
    """Timing starts at this step, so that start-up, warm-up and compiling do not count."""
    end: int
    targets: dict[str, float]
    """The ratio to aim for, by peer."""


_LIKE_DQN = {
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
    "replay.warmup": WARMUP,
}
_SMALL_DQN = {"network.hidden": [64, 64], "network.head_hidden": [], "actors.num_envs": 1}
_ON_VECTORS = {"sbx": 1.2, "stable_baselines3": 2.0}
RACES = {
    "sac": Race("sac", "Pendulum-v1", {"replay.warmup": WARMUP}, 1280, 2560, _ON_VECTORS),
    "ppo": Race("ppo", "CartPole-v1", {}, 4096, 20_480, _ON_VECTORS),
    "dqn": Race("dqn", "CartPole-v1", _LIKE_DQN | _SMALL_DQN, 4096, 20_480, _ON_VECTORS),
    # It keeps its prioritised replay, which the peer's DQN lacks.
    "ape-pong": Race(
        "ape", "pong", _LIKE_DQN | {"actors.chunk_steps": 4}, 1536, 4608, {"stable_baselines3": 2.0}
    ),
    "ppo-pong": Race("ppo", "pong", {}, 2048, 6144, {"stable_baselines3": 2.0, "rl_games": 1.0}),
}
PEER_OF = {"ape": "dqn", "dqn": "dqn", "ppo": "ppo", "sac": "sac"}
PRECISIONS = ["float32", "bfloat16"][: 1 + has_bfloat16(CPU)]
NO_EVALUATION = {
    "eval.at_start": False,
    "eval.episodes": 1,
    "eval.max_frames": 4,
    "eval.workers": 0,
}


def whole_run(race: Race, rounds: int, peers: Peers) -> Iterator[Figure]:
    """Compare a run's steps per second with each peer's, compiled and eager."""
    task = {"algorithm": PEER_OF[race.algorithm], "game": race.game}
    theirs = {
        peer: functools.partial(
            peers.call, "speed", library=peer, start=race.start, end=race.end, **task
        )
        for peer in race.targets
    }
    forms: dict[str, dict[str, Any]] = {"": {}, ", eager": {"learner.compile": False}}
    if race.game == "pong" and has_bfloat16(CPU):
        forms[", bfloat16"] = {"learner.precision": "bfloat16"}
    ours = {name: functools.partial(_speed, race, values) for name, values in forms.items()}
    found = interleaved(theirs | ours, rounds)
    for name in forms:
        for peer, target in race.targets.items():
            measure = f"`{race.algorithm}` on {race.game}{name}"
            speeds = found[name], found[peer]
            yield speed_ratio(measure, NAMES[peer], *speeds, None if name else target, "steps/s")


def _speed(race: Race, changes: dict[str, Any]) -> float:
    values = {"learner.precision": "float32", "learner.compile": True, "log.every": race.start}
    values |= NO_EVALUATION | race.values | changes
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rbi", "train", race.algorithm, "benchmark", race.game]
        command += ["--preset=paper", "--device=cpu", f"--steps={race.end}", f"--run-dir={folder}"]
        command += [f"--set={key}={value}" for key, value in values.items()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rows = rbi.Run(folder).metrics().drop_duplicates("step")
    then, now = np.interp([race.start, race.end], rows["step"], rows["seconds"])
    return (race.end - race.start) / (now - then)
