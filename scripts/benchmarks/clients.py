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
    # An outside game has no preset of its own, so these are Pendulum's.
    "td3": (
        *("Pendulum-v1", "{shape=[3]}", "{low=-2,high=2}", -200),
        "--steps 20000 --set replay.warmup=1000 --set network.hidden=[64,64] "
        "--set optimiser.lr=2e-3 --set eval.every=2000",
    ),
}


def clients(rounds: int, _peers: Peers) -> Iterator[Figure]:
    for algorithm, (game, *_, mark, _) in _TASKS.items():
        found = [_train(algorithm, seed, 3, real_time=False) for seed in range(rounds)]
        steps = [solved_at for solved_at, _ in found]
        yield Figure(f"Steps to {mark} on {game}: `{algorithm}`", "", steps, detail=str(steps))
        yield from _latency(f"`{algorithm}`, 3 paced clients", [waits for _, waits in found])
    for count in (1, 3):
        found = [_train("dqn", seed, count, True, "--steps 5000") for seed in range(rounds)]
        yield from _latency(f"`dqn`, {count} in real time", [waits for _, waits in found])


def _latency(case: str, waits: list[list[float]]) -> Iterator[Figure]:
    for name, percent in (("Median", 50), ("99th percentile", 99)):
        values = [1000 * float(np.percentile(one, percent)) for one in waits]
        yield Figure(f"{name} of an action's milliseconds: {case}", "", values)


def _train(
    algorithm: str, seed: int, count: int, real_time: bool, more: str = ""
) -> tuple[float, list[float]]:
    """The step at which 100 evaluation episodes first reach the mark, and the clients' waits."""
    game, observation, action, mark, options = _TASKS[algorithm]
    options += f" --set env.kwargs.observation={observation} --set env.kwargs.action={action}"
    options += f" --set eval.env={game} --set eval.episodes=100 --set eval.workers=0 {more}"
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder:
        names = [algorithm, "benchmark", "outside/game", f"--run-dir={folder}"]
        train = [*_RBI, "train", *names, f"--seed={seed}", "--preset=quick", *options.split()]
        serve, secret = [*_RBI, "serve", *names, "--port=0"], os.environ | {"RBI_TOKEN": token}
        with (
            subprocess.Popen(train, stdout=subprocess.DEVNULL),
            subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, env=secret) as server,
            ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool,
        ):
            assert server.stdout
            address = re.findall(r"Serving on (\S+),", server.stdout.readline())[0]
            seeds = range(count * seed, count * (seed + 1))
            each = pool.map(
                _play, repeat(address), repeat(token), repeat(game), seeds, repeat(real_time)
            )
            waits = [wait for own in each for wait in own]
            server.communicate()
        scores = rbi.Run(Path(folder)).evaluations().groupby("step")["score"].mean()
    return min(scores.index[scores >= mark], default=float("inf")), waits


def _play(address: str, token: str, game: str, seed: int, real_time: bool) -> list[float]:
    """The seconds from each observation to its action. In real time, a step takes 2 ms."""
    env, waits = gymnasium.make(game), []
    env.reset(seed=seed)
    with rbi.Client(address, token, real_time=real_time) as client, suppress(rbi.RunFinished):
        while True:
            client.start(*env.reset())
            goes_on = True
            while goes_on:
                time_step = env.step(client.act())
                time.sleep(0.002 * real_time)
                started = time.perf_counter()
                goes_on = client.report(*time_step)
                waits.append(time.perf_counter() - started)
    return waits
