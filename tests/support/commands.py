"""Running rbi as a user does: in real processes, or quickly within the test's own."""

import os
import re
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
GAMES = Path(__file__).with_name("games.py")
TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"
_ALL = (
    "--preset quick --device cpu --seed 0 --n-envs 4 --set network.hidden=[16] "
    "--set eval.episodes=2 --set eval.at_start=false --set log.every=256"
)
SMALL = f"{_ALL} --set batch=16 --set replay_ratio=2 --set replay.warmup=128"
KINDS = ("rbi", "rbi_rnn", "ape", "r2d2", "ppo")
"""An algorithm of each kind of experience and of network."""
ENDLESS = f"{SMALL} --steps 1e9 --set eval.every=1e9 --set checkpoint.minutes=0.01"
ONE_WORKER = "--n-actors 1 --set eval.workers=0"


def small(algorithm):
    """Return the options for a run that makes a few updates in a few hundred steps."""
    on_policy = f"{_ALL} --set batch=128 --set actors.chunk_steps=16 --set epochs=2"
    if algorithm in ("r2d2", "rbi_rnn"):
        return f"{SMALL} --set sequence.length=16"
    return on_policy if algorithm in (*ON_POLICY, "gail", "pqn") else SMALL


def game_for(algorithm):
    return "Pendulum-v1" if algorithm in CONTINUOUS else "CartPole-v1"


def rbi(command):
    """Run a command line in this process, and return its exit code."""
    with pytest.raises(SystemExit) as exit_info:
        main(shlex.split(command))
    return exit_info.value.code


def train(options="", algorithm="ape", game=None, steps=600):
    """Train a tiny serial run named "demo" in this process, and return the exit code."""
    game = game or game_for(algorithm)
    return rbi(
        f"train {algorithm} demo {game} --serial {small(algorithm)} --steps {steps} {options}"
    )


def examples(page, language):
    """Return the blocks of code in one of the how-to guides."""
    text = (CHECKOUT / "docs/how-to" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def runs():
    return Catalogue(None).runs()


def saved_steps():
    """Return the steps in the newest run's checkpoint, or 0 if there is none."""
    manifest = runs() and Checkpoints(runs()[-1]).newest_manifest()
    return manifest.moment.step if manifest else 0


def metric(run, name):
    """Return all logged values of one metric."""
    metrics = read_table(run, "metrics")
    return metrics["value"][metrics["name"] == name]


def board(run):
    """Return the run's TensorBoard events."""
    return EventAccumulator(str(run.tensorboard), purge_orphaned_data=False).Reload()


def stores():
    """Return the paths of all stores that exist."""
    return list(Path(os.environ["RBI_STORE_DIR"]).glob("*/rbi/*"))


def wait_until(condition, seconds=120):
    """Poll `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def advance():
    """Wait until the run has collected new steps, and saved them in a checkpoint."""
    for _ in range(2):  # The next checkpoint may hold only steps from before this call.
        enough = saved_steps() + 500
        wait_until(lambda: saved_steps() > enough)  # noqa: B023


def files_of(folder):
    """Return the contents of every file within a folder, by path."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Command(psutil.Popen):
    """A running command whose stdout and stderr go to the file `log`."""

    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def finish(self, seconds=240):
        """Wait for the command, print its output for pytest's report, and return its exit code."""
        code = self.wait(seconds)
        print(self.output)
        return code

    def workers(self, role=""):
        """Return the command's worker processes, optionally only those of one role."""
        return self.children_with(f'"name":"{role}')

    def children_with(self, text):
        """Return the child processes whose command line contains `text`."""
        found = []
        for child in self.children():
            with suppress(psutil.Error):  # A short-lived child may have ended by now.
                found += [child] if text in " ".join(child.cmdline()) else []
        return found


class Shell:
    """Starts commands in a directory of their own, and kills those still running at the end."""

    def __init__(self, directory):
        self._directory, self._started = directory, []

    def rbi(self, command, under=()):
        """Start an rbi command. `under` is a prefix, such as ["nohup"], that runs it."""
        return self._start([*under, sys.executable, CHECKOUT / "main.py", *shlex.split(command)])

    def on_node(self, host, command, locks="local", clock=0):
        """Start an rbi command as if on a node that shares only the base directory."""
        node = [host, f"--locks={locks}", f"--clock={clock}", "--"]
        return self.python(CHECKOUT / "scripts/other_node.py", *node, *shlex.split(command))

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
