"""How many steps a second a learner can receive, from fake actors that resend recorded chunks."""

import itertools
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import rbi
from benchmarks.figures import Figure
from benchmarks.peers import Peers
from benchmarks.pong import relabelled_chunks
from rbi.runs.directory import RunDirectory
from rbi.runtime.common.messages import ACTOR
from rbi.runtime.workers.loop import find_session

FAKE_ACTORS, PERIOD = 64, 500_000
OPTIONS = (
    "--preset quick --device cpu --set replay_ratio=0.001 --set replay.capacity=400000 "
    f"--set log.every={PERIOD} --set eval.every=1e12 --set eval.episodes=1 --set eval.max_frames=4"
)
"""There is hardly any training, and the replay buffer is full after the first log period."""


def intake(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Measure the learner's steps per second in each log period but the first."""
    chunks = [relabelled_chunks("quick", number) for number in range(FAKE_ACTORS)]
    with tempfile.TemporaryDirectory() as folder:
        run = RunDirectory(Path(folder))
        command = [sys.executable, "-m", "rbi", *f"learner ape intake pong {OPTIONS}".split()]
        command += [f"--run-dir={folder}", f"--steps={(1 + 2 * rounds) * PERIOD}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as learner:
            while learner.poll() is None and not (run.exists and find_session(run)):
                time.sleep(0.1)
            fork = multiprocessing.get_context("fork")
            fake_actors = [
                fork.Process(target=_send, args=(run, own_chunks), daemon=True)
                for own_chunks in chunks
            ]
            for process in fake_actors:
                process.start()
        for process in fake_actors:
            process.kill()
        if learner.returncode:
            sys.exit("The learner failed.")
        metrics = rbi.Run(folder).metrics()
    speeds = metrics["value"][metrics["name"] == "speed/steps_per_second"].tolist()[1:]
    yield Figure(f"Steps/s taken in from {FAKE_ACTORS} stand-in actors", "", speeds, 200_000)


def _send(run: RunDirectory, chunks: list[bytes]) -> None:
    """Act as an actor that sends `chunks` over and over, with at most two of them unread."""
    found = find_session(run)
    assert found is not None
    store, unread = found[0], list[str]()
    _slot = store.take_slot(ACTOR)
    for data in itertools.cycle(chunks):
        while len(unread) == 2 and store.holds("chunks", unread[0]):
            time.sleep(0.02)
        unread = [*unread[-1:], store.send("chunks", data)]
