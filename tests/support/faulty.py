"""Environments that misbehave, and some that make the machine around them misbehave."""

import ctypes
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from envs import Countdown
from gymnasium import spaces


def _first_time(name):
    """Return True only on the first call with `name`, in any process in this directory."""
    if Path(name).exists():
        return False
    Path(name).touch()
    return True


class EveryFaultOnce(Countdown):
    """Hangs, then segfaults, then calls `sys.exit`, each once over all restarts."""

    def step(self, action):
        if _first_time("hung"):
            time.sleep(600)  # The hang.
        if _first_time("crashed"):
            ctypes.string_at(0)
        if _first_time("left"):
            sys.exit("had enough")
        return super().step(action)


class Hangs(Countdown):
    """Hangs in `step` once the file "hang" exists."""

    def step(self, action):
        while Path("hang").exists():
            Path("hanging").touch()
            try:
                time.sleep(600)  # The hang.
            except Exception:
                continue
        return super().step(action)


class Waits(Countdown):
    """Blocks in `step` for as long as the file "wait" exists."""

    def step(self, action):
        while Path("wait").exists():
            Path("waiting").touch()
            time.sleep(0.01)
        return super().step(action)


class HangsWhenMade(Countdown):
    def __init__(self):
        Path("hanging").touch()
        time.sleep(600)


class Stubborn(Countdown):
    """Has a simulator in a process of its own, and hangs in native code that holds the GIL."""

    def step(self, action):
        subprocess.Popen(["sleep", "600"])
        Path("hanging").touch()
        ctypes.PyDLL(None).sleep(600)


class BadSeed(Countdown):
    """Returns NaN in every episode that has the first seed that it was ever stepped with."""

    def reset(self, seed=None, options=None):
        self.seed = seed
        return super().reset(seed=seed)

    def step(self, action):
        if _first_time("seen"):
            Path("bad-seed").write_text(str(self.seed))
        return super().step(action)

    def observation(self):
        is_bad = self.steps and Path("bad-seed").read_text() == str(self.seed)
        return np.array([np.nan if is_bad else self.steps], np.float32)


class Slow(Countdown):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


class Huge(Countdown):
    """Has finite observations whose squares overflow float32."""

    def observation(self):
        return np.array([1e30 * self.steps], np.float32)


class Bulky(Countdown):
    """Has incompressible observations of four kilobytes."""

    observation_space = spaces.Box(0, 1, (1000,))

    def observation(self):
        return self.np_random.random(1000, np.float32)


class Detached(Countdown):
    """Starts a simulator in a session of its own, and leaves a file that is named after it."""

    def __init__(self):
        is_worker = "workers" in sys.argv[0]
        if not Path("no-simulator").exists() and (
            is_worker or not Path("only-in-workers").exists()
        ):
            simulator = subprocess.Popen(["sleep", "120"], start_new_session=True)
            Path(f"simulator.{simulator.pid}").touch()

    def step(self, action):
        while Path("slow-simulator").exists():
            time.sleep(0.1)
        return super().step(action)


class Leaks(Countdown):
    leaked = []  # noqa: RUF012

    def step(self, action):
        if len(self.leaked) < 8000:
            self.leaked.append(np.ones(2**17, np.uint8))
            time.sleep(0.0003)
        return super().step(action)


def leaking_in_small_memory():
    """Leak up to a gigabyte on a machine that seems to have little memory free."""
    from rbi.runtime.learner import memory_guard
    from rbi.runtime.system.resources import Memory
    from rbi.runtime.workers import leaks

    leaks.tightest_memory = memory_guard.tightest_memory = lambda: Memory(2**33, 2**28, "it")
    memory_guard._LEAK_BYTES = 2**28
    return Leaks()


def slow_disk():
    """Make each chunk a replay file of its own, which takes half a second to write."""
    from rbi.runs import replay_files
    from rbi.runs.directory import RunDirectory

    def write_slowly(*arguments, write=RunDirectory.write):
        time.sleep(0.5 * (arguments[1].suffix == ".chunks"))
        write(*arguments)

    if replay_files._PACK_BYTES > 1:
        replay_files._PACK_BYTES, RunDirectory.write = 1, write_slowly
    return Countdown()


def announcing_updates():
    """Make the optimiser create the file "updating" on each step."""
    from rbi.algorithms.common.optimiser import Optimiser

    def step(*arguments, step=Optimiser.step):
        Path("updating").touch()
        return step(*arguments)

    Optimiser.step = step
    return Countdown()


def garbling_the_store():
    """Flip a bit in the third chunk and the first report on their way to the learner."""
    from rbi.store.store import Store

    counts = {"chunks": itertools.count(-2), "reports": itertools.count()}

    def send(store, queue, data, send=Store.send):
        if queue in counts and next(counts[queue]) == 0:
            data = data[:-1] + bytes([data[-1] ^ 1])
        return send(store, queue, data)

    if not os.environ.get("GARBLING"):
        os.environ["GARBLING"], Store.send = "1", send
    return Countdown()
