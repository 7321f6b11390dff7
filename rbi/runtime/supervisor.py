"""Worker processes: started, watched, restarted and ended."""

import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rbi.errors import FailedError
from rbi.runtime.messages import Role
from rbi.runtime.python import python_command, python_environment

_MOST_FAILURES = 4
_STEADY_SECONDS = 60.0
"""A worker that lasts this long has its earlier failures forgotten."""
_FIRST_DELAY = 0.5
_LEAVE_SECONDS = 2.0
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_log = logging.getLogger(__name__)


class _Process:
    """A worker in a process group of its own, which dies when this process does."""

    def __init__(self, role: Role, run_path: Path) -> None:
        self._notes = tempfile.TemporaryFile()  # noqa: SIM115
        leash, self._leash = os.pipe()
        shared = (leash, self._notes.fileno())
        self._started = self._last_beat = time.monotonic()
        self._stamp = os.fstat(self._notes.fileno()).st_mtime_ns
        arguments = [role.model_dump_json(), str(run_path), *map(str, shared)]
        self._child = subprocess.Popen(
            [*python_command("rbi.runtime.child"), *arguments],
            env=python_environment() | _ONE_THREAD,
            stdin=subprocess.DEVNULL,
            pass_fds=shared,
            process_group=0,
        )
        os.close(leash)

    @property
    def worked_for(self) -> float:
        return self._last_beat - self._started

    def fault(self, timeout: float) -> str | None:
        """What went wrong, once something has."""
        code, now = self._child.poll(), time.monotonic()
        if code is not None and code < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)})."
        if code is not None:
            self._notes.seek(0)
            text = self._notes.read().decode().strip()
            return f"failed:\n{text}" if text else f"left with exit code {code}."
        if (stamp := os.fstat(self._notes.fileno()).st_mtime_ns) != self._stamp:
            self._stamp, self._last_beat = stamp, now
        if now - self._last_beat > timeout:
            return f"hung for {timeout:g} s. If that is no fault, raise actors.timeout."
        return None

    def ask_to_leave(self) -> None:
        self._child.terminate()

    def end(self, deadline: float) -> None:
        """Wait until `deadline`, then kill the worker and all that it started."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(max(deadline - time.monotonic(), 0))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        os.close(self._leash)
        self._notes.close()


@dataclass
class _Post:
    role: Role
    name: str
    process: _Process | None = None
    failures: int = 0
    start_at: float = 0.0


class Supervisor:
    """Call `tend` now and then: it starts the workers, and restarts those that fail."""

    def __init__(self, run_path: Path, counts: Mapping[Role, int], timeout: float) -> None:
        self._run_path, self._timeout = run_path, timeout
        self._posts = [
            _Post(role, f"{role.name.capitalize()} {number}")
            for role, count in counts.items()
            for number in range(count)
        ]

    def tend(self) -> None:
        for post in self._posts:
            if post.process is None:
                if time.monotonic() >= post.start_at:
                    post.process = _Process(post.role, self._run_path)
            elif fault := post.process.fault(self._timeout):
                self._retire(post, post.process, fault)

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

    def _retire(self, post: _Post, process: _Process, fault: str) -> None:
        now = time.monotonic()
        steady = process.worked_for > _STEADY_SECONDS
        process.end(now)
        post.process, post.failures = None, 1 if steady else post.failures + 1
        if post.failures >= _MOST_FAILURES:
            raise FailedError(f"{post.name} was started {post.failures} times, and last {fault}")
        delay = _FIRST_DELAY * 2 ** (post.failures - 1)
        post.start_at = now + delay
        _log.warning("%s %s\nIt starts again in %g s.", post.name, fault, delay)
