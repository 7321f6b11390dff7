"""File locks. The kernel releases them when their holder dies, so they also show who is alive."""

import fcntl
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

_RETRY_SECONDS = 0.01


class Lock:
    """An exclusive lock on a file, held until `release` or the end of the process."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = descriptor

    @classmethod
    def acquire(cls, path: Path, patience: float = 0.0) -> Self | None:
        """Lock `path`, or return None if it is still locked after `patience` seconds.

        `is_locked` takes the lock for an instant, so give some patience for a file that others
        test.
        """
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT, 0o666)
        deadline = time.monotonic() + patience
        with ExitStack() as unless_locked:
            unless_locked.callback(os.close, descriptor)
            while not _try_flock(descriptor, fcntl.LOCK_EX):
                if time.monotonic() >= deadline:
                    return None
                time.sleep(_RETRY_SECONDS)
            unless_locked.pop_all()
        return cls(descriptor)

    def record_holder(self) -> int:
        """Record this process's id in the file, and return how many holders did so before."""
        assert self._descriptor is not None
        uses = int.from_bytes(os.pread(self._descriptor, 8, 0))
        os.pwrite(self._descriptor, (uses + 1).to_bytes(8) + os.getpid().to_bytes(8), 0)
        return uses

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_locked(path: Path) -> bool:
    """Return whether some process holds the lock on `path`."""
    try:
        with path.open("rb") as file:
            return not _try_flock(file.fileno(), fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False


def holder_pid(path: Path) -> int:
    """Return the id of the process that last called `record_holder` on the file."""
    return int.from_bytes(path.read_bytes()[8:16])


def _try_flock(descriptor: int, kind: int) -> bool:
    """Try to take a lock without blocking, and return whether that succeeded."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
