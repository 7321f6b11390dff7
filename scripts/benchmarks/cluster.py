"""Speed, overhead and fault tolerance of actors on Ray nodes in local network namespaces."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import rbi
from benchmarks.figures import Figure, interleaved, speed_ratio
from benchmarks.peers import Peers
from benchmarks.runs import NO_EVALUATION
from benchmarks.testbed import ADDRESS, Node, Testbed

_SOLVED_SCORE, _TIMED_SECONDS = 475, 15
_ACTOR_BOUND = "--set replay_ratio=0.001 --set replay.warmup=1"
_LOADS = {
    "2 actors, hardly any training": (2, _ACTOR_BOUND),
    "1 actor, hardly any training": (1, _ACTOR_BOUND),
    "1 actor, the `quick` preset": (1, "--set replay.warmup=2048"),
}
_NO_EVAL = " ".join(f"--set {key}={value}" for key, value in NO_EVALUATION.items())


@contextmanager
def _training(bed: Testbed, folder: Path, options: str) -> Iterator[rbi.Run]:
    """Start `rbi train` on the head node, yield its run, and stop it afterwards."""
    run = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "rbi", "train", *options.split(), f"--run-dir={run}"]
    with subprocess.Popen([*bed.head.under, *command], stdout=subprocess.DEVNULL) as learner:
        try:
            _wait(lambda: (run / "logs").exists() or learner.poll() is not None)
            yield rbi.Run(run)
        finally:
            subprocess.run([sys.executable, "-m", "rbi", "stop", run], stdout=subprocess.DEVNULL)


def _wait(condition: Callable[[], bool], seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The run is stuck.")
        time.sleep(1)


def _logged(run: rbi.Run, name: str) -> list[float]:
    metrics = run.metrics()
    return metrics["value"][metrics["name"] == name].tolist()


def _relaying_seconds(head: Node) -> float:
    """Return the CPU time of the relay and of the head's raylet, which carries the bytes."""
    names = ('"name":"relay"', "raylet/raylet")
    ours = [one for one in head.processes() if any(map(" ".join(one.cmdline()).count, names))]
    return sum(sum(one.cpu_times()[:2]) for one in ours)


def ray_speed(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Compare remote actors with local ones, and measure the traffic and CPU time per step."""
    with tempfile.TemporaryDirectory() as name, Testbed(folder := Path(name)) as bed:
        nodes = [bed.add_node(cpus=1) for _ in range(2)]
        costs: dict[str, list[float]] = {}

        def counters() -> list[float]:
            received, sent = map(sum, zip(*(node.traffic() for node in nodes), strict=True))
            return [time.monotonic(), sent, received, 1e6 * _relaying_seconds(bed.head)]

        def speed(actors: int, options: str) -> float:
            options += f" --n-actors {actors} --preset quick --device cpu --set log.every=1024"
            with _training(bed, folder, f"ape speed pong {options} {_NO_EVAL}") as run:
                _wait(lambda: _logged(run, "actors/count").count(actors) > 4)
                since, before = run.metrics()["seconds"].max(), counters()
                time.sleep(_TIMED_SECONDS)
                seconds, *spent = (b - a for a, b in zip(before, counters(), strict=True))
                rows = run.metrics().query(f"seconds >= {since}")
            steps, took = (rows[key].max() - rows[key].min() for key in ("step", "seconds"))
            kinds = ("Bytes from the nodes", "Bytes to the nodes", "Microseconds of relaying")
            for kind, amount in zip(kinds, spent, strict=True) if "--ray" in options else ():
                costs.setdefault(kind, []).append(amount / seconds * took / steps)
            return steps / took

        for load, (actors, options) in _LOADS.items():
            sides = {"local": options, "remote": f"{options} --ray {ADDRESS}"}
            found = interleaved({k: partial(speed, actors, v) for k, v in sides.items()}, rounds)
            measure = f"Remote actors on Pong: {load}"
            yield speed_ratio(
                measure, "Local ones", found["remote"], found["local"], 0.8, "steps/s"
            )
            for kind in list(costs):
                yield Figure(f"{kind}, for each step", "", costs.pop(kind))


def ray_relay(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Measure the relay's CPU time per chunk, with chunks so cheap that it hardly ever waits."""
    with tempfile.TemporaryDirectory() as name, Testbed(folder := Path(name)) as bed:
        bed.add_node(cpus=8)
        options = f"ape relay CartPole-v1 --ray {ADDRESS} --n-envs 1 {_ACTOR_BOUND} {_NO_EVAL}"
        options += " --set actors.chunk_steps=1 --set log.every=200 --steps 1e9"
        with _training(bed, folder, options) as run:
            _wait(lambda: _logged(run, "actors/count").count(8) > 20)
            costs = []
            for _ in range(rounds):
                started, before = time.monotonic(), _relaying_seconds(bed.head)
                periods = len(_logged(run, "actors/count"))
                time.sleep(_TIMED_SECONDS)
                busy = (_relaying_seconds(bed.head) - before) / (time.monotonic() - started)
                speeds = _logged(run, "speed/steps_per_second")[periods:]
                costs.append(1000 * busy * sum(1 / one for one in speeds) / len(speeds))
    yield Figure("Milliseconds of relaying for each small chunk, from 8 actors", "", costs)


def ray_learning(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Measure the steps to solve CartPole when a node is killed and replaced during the run."""
    solved_at = []
    for seed in range(rounds):
        with tempfile.TemporaryDirectory() as name, Testbed(folder := Path(name)) as bed:
            to_kill, _ = bed.add_node(cpus=1), bed.add_node(cpus=1)
            options = f"ape learning CartPole-v1 --ray {ADDRESS} --n-actors 2 --seed {seed}"
            options += " --set eval.episodes=100 --set eval.every=10000 --set eval.workers=0"
            # The run must last longer than Ray takes to declare a node dead.
            with _training(bed, folder, f"{options} --set log.every=500 --steps 150000") as run:
                _wait(lambda: 2 in _logged(run, "actors/count"))
                to_kill.kill()
                bed.add_node(cpus=1)
                _wait(lambda: run.state != "running")
            counts = "".join(str(int(count)) for count in _logged(run, "actors/count"))
            if run.state != "finished" or "12" not in counts.partition("2")[2]:
                sys.exit(f"The lost actor did not come back. The run had {counts} actors.")
            scores = run.evaluations().groupby("step")["score"].mean()
            solved_at.append(min(scores.index[scores >= _SOLVED_SCORE], default=float("inf")))
    yield Figure(
        f"Steps to {_SOLVED_SCORE} on CartPole, with a node replaced",
        "",
        solved_at,
        detail=str(solved_at),
    )
