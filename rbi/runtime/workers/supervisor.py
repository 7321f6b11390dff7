"""Worker processes: started, watched, restarted and ended."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rbi.errors import FailedError
from rbi.runtime.common.messages import Role
from rbi.runtime.system.process import (
    DUMP_STACK_SIGNAL,
    EXIT_NO_RESTART,
    HeartbeatFile,
    ParentDeathPipe,
    python_command,
    python_environment,
)
from rbi.runtime.system.restarts import RestartPolicy, hung
from rbi.runtime.system.timers import Stopwatch

_LEAVE_SECONDS = 1.5
_ANSWER_SECONDS = 0.5
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


class _Process:
    """A worker in a process group of its own, which dies when this process does."""

    def __init__(self, role: Role, run_path: Path) -> None:
        self.notes, self._leash = HeartbeatFile.create(), ParentDeathPipe()
        self._last_beat, self._silence = self.notes.last_beat, Stopwatch()
        arguments = [role.model_dump_json(), str(run_path), str(self.notes.descriptor)]
        try:
            self._child = subprocess.Popen(
                [*python_command("rbi.runtime.workers.main"), *arguments],
                env=python_environment() | _ONE_THREAD | self._leash.environment,
                stdin=subprocess.DEVNULL,
                pass_fds=(self._leash.descriptor, self.notes.descriptor),
                process_group=0,
            )
        except OSError:
            self._close()
            raise

    def fault(self, timeout: float) -> str | None:
        """What went wrong, once something has."""
        if (code := self._child.poll()) is None:
            if (beat := self.notes.last_beat) != self._last_beat:
                self._last_beat = beat
                self._silence.restart()
            if self._silence.seconds() <= timeout:
                return None
            self._child.send_signal(DUMP_STACK_SIGNAL)
            time.sleep(_ANSWER_SECONDS)
            what = hung(timeout)
        elif code == EXIT_NO_RESTART and self.notes.text:
            raise FailedError(self.notes.text)
        elif code < 0:
            what = f"was killed by signal {-code} ({signal.strsignal(-code)})."
        else:
            what = "failed:" if self.notes.text else f"left with exit code {code}."
        return f"{what}\n{self.notes.text}".strip()

    def ask_to_leave(self) -> None:
        self._child.terminate()

    def end(self, deadline: float) -> None:
        """Wait until `deadline`, then kill the worker and all that it started."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(max(deadline - time.monotonic(), 0))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # One that is stuck in a driver does not die.
            self._child.wait(_ANSWER_SECONDS)
        self._close()

    def _close(self) -> None:
        self._leash.close()
        self.notes.close()


@dataclass
class _WorkerEntry:
    role: Role
    failures: RestartPolicy
    process: _Process | None = None


class Supervisor:
    """Call `poll` now and then: it starts the workers, and restarts those that fail."""

    def __init__(self, run_path: Path, counts: Mapping[Role, int], timeout: float) -> None:
        self._run_path, self._timeout = run_path, timeout
        self._posts: list[_WorkerEntry] = []
        for role, count in counts.items():
            self.spawn(role, count)

    def spawn(self, role: Role, count: int) -> None:
        first = sum(post.role == role for post in self._posts)
        for number in range(first, first + count):
            self._posts.append(
                _WorkerEntry(role, RestartPolicy(f"{role.name.capitalize()} {number}"))
            )

    def poll(self) -> None:
        for post in self._posts:
            if post.process is None and post.failures.may_start:
                try:
                    post.process = _Process(post.role, self._run_path)
                except OSError as error:
                    post.failures.add(f"could not be started: {error.strerror}.")
            elif post.process and (fault := post.process.fault(self._timeout)):
                process, post.process = post.process, None
                worked_for = process.notes.worked_for
                process.end(deadline=0)
                post.failures.add(fault, worked_for)

    def work(self) -> bool:
        return False

    def close(self) -> None:
        processes = [post.process for post in self._posts if post.process]
        self._posts = []
        for process in processes:
            process.ask_to_leave()
        deadline = time.monotonic() + _LEAVE_SECONDS
        for process in processes:
            process.end(deadline)
