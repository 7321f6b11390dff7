"""A job of the soak: commands that are repeated after every kill, until they have finished."""

import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from rbi.runs.catalogue import Catalogue
from soaking import checks

MID_SAVE_FRACTION = 0.5
"""The fraction of the kills of a command that are timed to land in the middle of a save."""
_STARTED_FRACTION = 0.75
_NODE = Path(__file__).parents[1] / "other_node.py"
_TAKEOVER_SECONDS = 60.0
_EXPECTED_ENDS = {
    "The last time, it was killed": "given up after four kills of one worker",
    "It was killed by signal 9.": "sweeps whose run was killed",
    "The learner failed": "launchers whose learner had given up",
}
"""What a command rightly fails with, and the name under which that is counted."""


class Job:
    """Commands by name, of which the first one writes the run or the data set in `folder`."""

    def __init__(
        self, commands: dict[str, list[str]], folder: Path, rng: random.Random, counts: Counter[str]
    ) -> None:
        self.kills = self.saved = self._node = 0
        self._commands, self._folder, self._rng, self._counts = commands, folder, rng, counts
        self._main, self._journal = next(iter(commands)), folder / "journal"
        self._live: dict[str, psutil.Popen] = {}
        self._logs: dict[int, Path] = {}
        self._is_finished = False
        folder.mkdir(parents=True, exist_ok=True)
        self._journal.touch()

    def poll(self, seconds: float) -> bool:
        """For `seconds`, restart any command that exits. Return False once the job has finished."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._is_finished:
            for name in self._commands.keys() - self._live.keys():
                self._start(name)
            time.sleep(0.02)
            for name, process in list(self._live.items()):
                if (code := process.poll()) is not None:
                    self._note_exit(name, self._live.pop(name), code)
        return not self._is_finished

    def let_start(self) -> None:
        """Usually, wait until a sweep has started its run.

        A sweep first waits for the leases of a killed one, and would never get past that.
        """
        if self._main == "sweep" and self._rng.random() < _STARTED_FRACTION:
            self._poll_until(self._descendants, f"The sweep in {self._folder} has started no run.")

    def kill_one(self) -> None:
        """SIGKILL one of the job's processes at random, and check what that leaves behind."""
        victims = {name: [process] for name, process in self._live.items()}
        for process in self._descendants():
            with suppress(psutil.Error):
                words = " ".join(process.cmdline())
                for role in ("actor", "evaluator"):
                    if f'"name":"{role}"' in words:
                        victims.setdefault(role, []).append(process)
                if "-m rbi " in words:
                    victims.setdefault("a sweep's run", []).append(process)
        if not victims:
            return
        name = self._rng.choice(sorted(victims))
        victim = self._rng.choice(victims[name])
        self._wait_for_a_save(name == self._main)
        with suppress(psutil.NoSuchProcess):
            victim.suspend()  # So that it starts nothing more while its children are listed.
            descendants = victim.children(recursive=True)
            victim.kill()
            self._count_kill(name)
            if name in self._live:
                self._live.pop(name).wait()
            checks.check_orphans(descendants, self._counts)
            if name == self._main:
                self._check_saved()

    def lose_node(self) -> None:
        """Freeze all of the job's processes, and go on from another node.

        The frozen ones are either killed, or woken once the other node has written something.
        """
        self._wait_for_a_save(True)
        lost, frozen = self._live, [*self._live.values(), *self._descendants()]
        _send(frozen, "suspend")
        self._check_saved()
        self._live, self._node = {}, self._node + 1
        # A sweep's runs are not started through other_node.py, so they do see each other's locks.
        wakes = self._main != "sweep" and self._rng.random() < 0.5
        self._count_kill("a node that wakes" if wakes else "a node")
        if wakes:
            size = self._journal.stat().st_size
            problem = f"No other node took over {self._folder}."
            self._poll_until(lambda: self._journal.stat().st_size != size, problem)
            _send(frozen, "resume")
            time.sleep(2 * self._rng.random())
        _send(list(lost.values()) if wakes else frozen, "kill")
        for process in lost.values():
            process.wait()
        checks.check_orphans(frozen, self._counts)

    def finish(self) -> None:
        """Let the job finish, and check for second writers, leftover stores and processes."""
        while self.poll(1):
            pass
        descendants = self._descendants()
        for process in self._live.values():
            process.terminate()
            process.wait()
        self._check_saved()
        checks.check_writers(self._journal, self._counts)
        checks.check_orphans(descendants, self._counts)
        self._counts["dead stores"] += len(list(self._store_dir.glob("*/rbi/*")))

    @property
    def _store_dir(self) -> Path:
        return self._folder / f"stores-{self._node}"

    def _poll_until(self, condition: Callable[[], object], problem: str) -> None:
        """Poll until `condition` holds or the job has finished, or time out with `problem`."""
        deadline = time.monotonic() + _TAKEOVER_SECONDS
        while self.poll(0.1) and not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(problem)

    def _start(self, name: str) -> None:
        shared, log = self._folder / "shared", self._folder / f"{len(self._logs)}-{name}.out"
        node = [f"node-{self._node}", f"--clock={3600 * (self._node % 3 - 1)}"]
        node += [f"--locks={'absent' if self._node % 2 else 'local'}", f"--journal={self._journal}"]
        with log.open("w") as output:
            self._live[name] = psutil.Popen(
                [sys.executable, _NODE, *node, "--", *self._commands[name]],
                env=os.environ | {"RBI_BASE_DIR": shared, "RBI_STORE_DIR": self._store_dir},
                cwd=self._folder,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._logs[self._live[name].pid] = log

    def _note_exit(self, name: str, process: psutil.Popen, code: int) -> None:
        output = self._logs[process.pid].read_text()
        if code == 0 or (name == "record" and "is not empty" in output):  # It was killed when done.
            self._is_finished |= name == self._main and "which is running" not in output
        elif ends := [count for text, count in _EXPECTED_ENDS.items() if text in output]:
            self._counts[ends[0]] += 1
        else:
            print(f"`rbi {name}` exited with code {code}:\n{output}", file=sys.stderr)
            self._counts["failed commands"] += 1

    def _descendants(self) -> list[psutil.Process]:
        return [child for one in self._live.values() for child in one.children(recursive=True)]

    def _count_kill(self, name: str) -> None:
        self.kills += 1
        self._counts[f"kills of: {name}"] += 1

    def _wait_for_a_save(self, may_wait: bool) -> None:
        if may_wait and self._rng.random() < MID_SAVE_FRACTION:
            deadline, runs = time.monotonic() + 1, Catalogue(self._folder / "shared").runs()
            while runs and not checks.is_saving(runs[0]) and time.monotonic() < deadline:
                pass

    def _check_saved(self) -> None:
        if self._main == "record":
            data = self._folder / "shared/data"
            self.saved = checks.check_data_set(data, self.saved, self._counts)
        runs = Catalogue(self._folder / "shared").runs()
        self._counts["second writers"] += len(runs) > 1
        for run in runs[:1]:
            self.saved = checks.check_run(run, self.saved, self._counts)


def _send(processes: list[psutil.Process], action: str) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, action)()
