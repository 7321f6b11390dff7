"""A nameless file in which a worker keeps its heartbeat, and leaves its last words."""

import os
import signal
import struct
import tempfile
import time
from typing import Self

WHERE_ARE_YOU = signal.SIGUSR2
"""Has a worker add its traceback, even from within native code."""
GAVE_UP = 75
"""The exit code of a worker that has tried again by itself, and is not to be restarted."""

_PULSE = struct.Struct("dd")  # The last beat, and the first since it got under way.
_LONGEST_TEXT = 2**16


class Notes:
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
