"""A pipe that only a launcher can write to, so that its closing tells of the launcher's death."""

import os
import signal
import struct
import sys
import tempfile
import threading
import time
from typing import Self

_VARIABLE = "RBI_LEASH"


class ParentDeathPipe:
    """The launcher's end. Give the child `environment`, and pass it `descriptor`."""

    def __init__(self) -> None:
        self.descriptor, self._held = os.pipe()
        self.environment = {_VARIABLE: str(self.descriptor)}

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self._held)


def exit_with_parent(number: signal.Signals, whole_group: bool = False) -> None:
    """Have this process, or its group, get a signal when its launcher dies, if it has one."""
    if (text := os.environ.pop(_VARIABLE, None)) is None:
        return
    leash, target = int(text), -os.getpgrp() if whole_group else os.getpid()
    os.set_inheritable(leash, False)
    if sys.platform == "linux":
        import fcntl

        # The kernel then sends it, even if an environment never lets the thread below run.
        fcntl.fcntl(leash, fcntl.F_SETSIG, number)
        fcntl.fcntl(leash, fcntl.F_SETOWN, target)
        fcntl.fcntl(leash, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(leash, 1)
        os.kill(target, number)

    threading.Thread(target=wait, daemon=True).start()


DUMP_STACK_SIGNAL = signal.SIGUSR2
"""Has a worker add its traceback, even from within native code."""
EXIT_NO_RESTART = 75
"""The exit code of a worker that has tried again by itself, and is not to be restarted."""

_PULSE = struct.Struct("dd")  # The last beat, and the first since it got under way.
_LONGEST_TEXT = 2**16


class HeartbeatFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._working_since = 0.0

    @classmethod
    def create(cls) -> Self:
        """In memory where the system allows, so that a full disk can't fail a heartbeat."""
        if hasattr(os, "memfd_create"):
            notes = cls(os.memfd_create("rbi-notes"))
        else:
            with tempfile.TemporaryFile() as file:
                notes = cls(os.dup(file.fileno()))
        os.write(notes.descriptor, _PULSE.pack(time.monotonic(), 0))
        return notes

    def beat(self, is_under_way: bool = False) -> None:
        now = time.monotonic()
        self._working_since = self._working_since or now * is_under_way
        os.pwrite(self.descriptor, _PULSE.pack(now, self._working_since), 0)

    def add(self, text: str) -> None:
        os.write(self.descriptor, text.encode(errors="replace"))

    @property
    def last_beat(self) -> float:
        return self._pulse()[0]

    @property
    def worked_for(self) -> float:
        """From when it got under way, since starting up may take long and proves nothing."""
        last, first = self._pulse()
        return last - first if first else 0.0

    @property
    def text(self) -> str:
        start = max(os.fstat(self.descriptor).st_size - _LONGEST_TEXT, _PULSE.size)
        return os.pread(self.descriptor, _LONGEST_TEXT, start).decode(errors="replace").strip()

    def close(self) -> None:
        os.close(self.descriptor)

    def _pulse(self) -> tuple[float, ...]:
        return _PULSE.unpack(os.pread(self.descriptor, _PULSE.size, 0))


def python_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def python_environment() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
