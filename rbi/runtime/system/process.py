"""Tools for child processes: starting Python, exiting with the parent, and heartbeats."""

import os
import signal
import struct
import sys
import tempfile
import threading
import time
from typing import Self

DUMP_STACK_SIGNAL = signal.SIGUSR2
"""Makes a worker write its traceback to its heartbeat file, even from within native code."""
EXIT_NO_RESTART = 75
"""The exit code of a worker that has already retried by itself, and must not be restarted."""

_PIPE_VARIABLE = "RBI_PARENT_PIPE"
_TIMES = struct.Struct("dd")  # The times of the last beat, and of the first after start-up.
_MAX_TEXT_BYTES = 2**16


def python_command(module: str) -> list[str]:
    """Return the command that runs a module with this interpreter."""
    return [sys.executable, "-P", "-m", module]


def python_environment() -> dict[str, str]:
    """Return the environment variables with which a child imports what this process does."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}


def unnamed_file(label: str) -> int:
    """Create a file that no path leads to, in memory if possible, and return its descriptor."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class ParentDeathPipe:
    """A pipe whose write end only the parent holds, so that it closes when the parent dies.

    Add `environment` to the child's variables, and pass it `descriptor`. The child then calls
    `exit_with_parent`.
    """

    def __init__(self) -> None:
        self.descriptor, self._write_end = os.pipe()
        self.environment = {_PIPE_VARIABLE: str(self.descriptor)}

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self._write_end)


def exit_with_parent(signal_number: signal.Signals, whole_group: bool = False) -> None:
    """Arrange for this process, or its whole group, to get a signal when its parent dies.

    This does nothing unless the parent passed it a `ParentDeathPipe`.
    """
    if (text := os.environ.pop(_PIPE_VARIABLE, None)) is None:
        return
    pipe, target = int(text), -os.getpgrp() if whole_group else os.getpid()
    os.set_inheritable(pipe, False)
    if sys.platform == "linux":
        import fcntl

        # The kernel then sends it, even if an environment never lets the thread below run.
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal_number)
        fcntl.fcntl(pipe, fcntl.F_SETOWN, target)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(pipe, 1)
        os.kill(target, signal_number)

    threading.Thread(target=wait, daemon=True).start()


class HeartbeatFile:
    """A file that a worker writes and its supervisor reads: heartbeat times, then error text."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._working_since = 0.0

    @classmethod
    def create(cls) -> Self:
        """Create the file, in memory if possible, so that a full disk can't fail a heartbeat."""
        heartbeat = cls(unnamed_file("rbi-heartbeat"))
        os.write(heartbeat.descriptor, _TIMES.pack(time.monotonic(), 0))
        return heartbeat

    def beat(self, has_started: bool = False) -> None:
        """Record that the worker is alive now, and whether its start-up is over."""
        now = time.monotonic()
        if has_started and not self._working_since:
            self._working_since = now
        os.pwrite(self.descriptor, _TIMES.pack(now, self._working_since), 0)

    def add(self, text: str) -> None:
        """Append error text for the supervisor to show."""
        os.write(self.descriptor, text.encode(errors="replace"))

    @property
    def last_beat(self) -> float:
        """The time of the last heartbeat, on the monotonic clock."""
        return self._read_times()[0]

    @property
    def worked_for(self) -> float:
        """The seconds that the worker ran after start-up, which may be long and proves nothing."""
        last, first = self._read_times()
        return last - first if first else 0.0

    @property
    def text(self) -> str:
        """The end of the worker's error text."""
        start = max(os.fstat(self.descriptor).st_size - _MAX_TEXT_BYTES, _TIMES.size)
        return os.pread(self.descriptor, _MAX_TEXT_BYTES, start).decode(errors="replace").strip()

    def close(self) -> None:
        os.close(self.descriptor)

    def _read_times(self) -> tuple[float, ...]:
        return _TIMES.unpack(os.pread(self.descriptor, _TIMES.size, 0))
