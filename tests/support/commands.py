"""Running rbi as a user does: in real processes, or quickly within the test's own."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rbi.algorithms.registry import CONTINUOUS, ON_POLICY
from rbi.cli.main import main
from rbi.runs.catalogue import Catalogue
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.tables import read_table

CHECKOUT = Path(__file__).parents[2]
ENVS = Path(__file__).with_name("envs.py")
OWN = Path(__file__).with_name("own.py")
FAULTY = Path(__file__).with_name("faulty.py")
_ALL = (
    "--preset quick --device cpu --seed 0 --n-envs 4 --set network.hidden=[16] "
    "--set eval.episodes=2 --set log.every=256"
)
SMALL = f"{_ALL} --set batch=16 --set replay_ratio=2 --set replay.warmup=128"
KINDS = ("rbi", "rbi_rnn", "ape", "r2d2", "ppo")
"""An algorithm of each kind of experience and of network."""
ENDLESS = f"{SMALL} --steps 1e9 --set eval.every=1e9 --set checkpoint.minutes=0.01"
ONE_WORKER = "--n-actors 1 --set eval.workers=0"


def small(algorithm):
    """Options for a run that makes a few updates in a few hundred steps."""
    on_policy = f"{_ALL} --set batch=128 --set actors.chunk_steps=16 --set epochs=2"
    return on_policy if algorithm in (*ON_POLICY, "gail") else SMALL


def game_for(algorithm):
    return "Pendulum-v1" if algorithm in CONTINUOUS else "CartPole-v1"


def rbi(command):
    """Run a command line in this process, and return its exit code."""
    with pytest.raises(SystemExit) as leaving:
        main(shlex.split(command))
    return leaving.value.code


def train(options="", algorithm="ape", game=None, steps=600):
    game = game or game_for(algorithm)
    return rbi(
        f"train {algorithm} demo {game} --serial {small(algorithm)} --steps {steps} {options}"
    )


def runs():
    return Catalogue(None).runs()


def saved_steps():
    """The steps in the newest run's checkpoint."""
    manifest = runs() and Checkpoints(runs()[-1]).newest_manifest()
    return manifest.moment.step if manifest else 0


def metric(run, name):
    metrics = read_table(run, "metrics")
    return metrics["value"][metrics["name"] == name]


def board(run):
    return EventAccumulator(str(run.tensorboard), purge_orphaned_data=False).Reload()


def stores():
    return list(Path(os.environ["RBI_STORE_DIR"]).glob("*/rbi/*"))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def advance():
    """Wait until the run has saved steps that are yet to be played."""
    for _ in range(2):  # The next checkpoint may hold only what was played before now.
        enough = saved_steps() + 500
        wait_until(lambda: saved_steps() > enough)  # noqa: B023


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Command(psutil.Popen):
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def finish(self, seconds=240):
        code = self.wait(seconds)
        print(self.output)
        return code

    def workers(self, role=""):
        found = []
        for child in self.children():
            with suppress(psutil.Error):
                found += [child] if f'"name":"{role}' in " ".join(child.cmdline()) else []
        return found


class Shell:
    """Starts commands in a directory of their own, and ends whatever they leave."""

    def __init__(self, directory):
        self._directory, self._started = directory, []

    def rbi(self, command, under=()):
        """`under` is a command, such as nohup, that runs the rest of its arguments."""
        return self._start([*under, sys.executable, CHECKOUT / "main.py", *shlex.split(command)])

    def python(self, *arguments, under=()):
        return self._start([*under, sys.executable, *arguments])

    def sh(self, command):
        script, *arguments = shlex.split(command)
        return self._start(["sh", CHECKOUT / script, *arguments])

    def _start(self, arguments):
        log = self._directory / f"output-{len(self._started)}.txt"
        with log.open("w") as file:
            command = Command(
                arguments,
                cwd=self._directory,
                env=os.environ | {"RBI_PYTHON": sys.executable},
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        command.log = log
        self._started.append(command)
        return command

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._started:
            if command.poll() is None:
                command.kill()
                command.wait()
                print(command.output)
