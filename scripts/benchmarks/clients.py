"""Thin clients on loopback: what they learn, and how long an action takes."""

import multiprocessing
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import repeat
from pathlib import Path

import gymnasium
import numpy as np

import rbi
from benchmarks.figures import Figure
from benchmarks.peers import Peers

_RBI = [sys.executable, "-m", "rbi"]
_TASKS = {
    "dqn": ("CartPole-v1", "{shape=[4]}", "{choices=2}", 475, "--steps 100000"),
    "td3": (
        *("Pendulum-v1", "{shape=[3]}", "{low=-2,high=2}", -200),
        "--steps 20000 --set replay.warmup=1000 --set network.hidden=[64,64] "
        "--set optimiser.lr=2e-3 --set eval.every=2000",
    ),
}


def clients(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Measure the steps that thin clients need to solve a task, and the latency of an action."""
    for algorithm, (game, *_, threshold, _) in _TASKS.items():
        results = [_train(algorithm, seed, 3, real_time=False) for seed in range(rounds)]
        steps = [solved_at for solved_at, _ in results]
        yield Figure(f"Steps to {threshold} on {game}: `{algorithm}`", "", steps, detail=str(steps))
        yield from _latency(
            f"`{algorithm}`, 3 paced clients", [latencies for _, latencies in results]
        )
    for count in (1, 3):
        results = [_train("dqn", seed, count, True, "--steps 5000") for seed in range(rounds)]
        yield from _latency(f"`dqn`, {count} in real time", [latencies for _, latencies in results])


def _latency(case: str, latencies: list[list[float]]) -> Iterator[Figure]:
    for name, percent in (("Median", 50), ("99th percentile", 99)):
        values = [1000 * float(np.percentile(one, percent)) for one in latencies]
        yield Figure(f"{name} of an action's milliseconds: {case}", "", values)


def _train(
    algorithm: str, seed: int, count: int, real_time: bool, extra_options: str = ""
) -> tuple[float, list[float]]:
    """Train with `count` clients, and return the step that solved the task and the latencies.

    It is solved when the mean of 100 evaluation episodes first reaches the threshold.
    """
    game, observation, action, threshold, options = _TASKS[algorithm]
    options += f" --set env.kwargs.observation={observation} --set env.kwargs.action={action}"
    options += (
        f" --set eval.env={game} --set eval.episodes=100 --set eval.workers=0 {extra_options}"
    )
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder:
        names = [algorithm, "benchmark", "outside/game", f"--run-dir={folder}"]
        train = [*_RBI, "train", *names, f"--seed={seed}", "--preset=quick", *options.split()]
        serve, environment = [*_RBI, "serve", *names, "--port=0"], os.environ | {"RBI_TOKEN": token}
        with (
            subprocess.Popen(train, stdout=subprocess.DEVNULL),
            subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, env=environment) as server,
            ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool,
        ):
            assert server.stdout
            address = re.findall(r"Serving on (\S+),", server.stdout.readline())[0]
            seeds = range(count * seed, count * (seed + 1))
            by_client = pool.map(
                _play, repeat(address), repeat(token), repeat(game), seeds, repeat(real_time)
            )
            latencies = [latency for client_latencies in by_client for latency in client_latencies]
            server.communicate()
        scores = rbi.Run(Path(folder)).evaluations().groupby("step")["score"].mean()
    return min(scores.index[scores >= threshold], default=float("inf")), latencies


def _play(address: str, token: str, game: str, seed: int, real_time: bool) -> list[float]:
    """Run one client, and return the seconds from each observation to its action.

    In real time, each step of the environment takes 2 ms.
    """
    env, latencies = gymnasium.make(game), []
    env.reset(seed=seed)
    with rbi.Client(address, token, real_time=real_time) as client, suppress(rbi.RunFinished):
        while True:
            client.start(*env.reset())
            continues = True
            while continues:
                result = env.step(client.act())
                time.sleep(0.002 * real_time)
                started = time.perf_counter()
                continues = client.report(*result)
                latencies.append(time.perf_counter() - started)
    return latencies
