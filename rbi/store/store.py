"""The store: a directory on the ramdisk through which a learner and its workers pass bytes.

Nothing in it is precious. If it vanishes, reads find nothing and writes are dropped, until the
learner notices and makes it again.
"""

import itertools
import os
import shutil
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from rbi.errors import DamagedError, NoRoomError
from rbi.store.files import explain_failed_write, write_whole
from rbi.store.location import LEARNER_LOCK, lock_root, require_own
from rbi.store.locks import Lock, is_locked, signer
from rbi.text import in_bytes

Queue: TypeAlias = Literal["chunks", "reports", "jobs"]
Key: TypeAlias = Literal["session", "weights", "quotas", "pulse"]
Version: TypeAlias = tuple[int, int]

_FOLDERS = ("chunks", "reports", "jobs", "slots")
_REMEDY = "Choose another place with --store-dir, or add space (Docker: --shm-size)."


class Slot(NamedTuple):
    """A worker's place among those of its role, or its hold on a job."""

    number: int
    earlier_holders: int
    lock: Lock


class Store:
    """Notices are replaced by newer ones. Letters wait in a tray until they are removed."""

    def __init__(self, path: Path, writer: str | None = None) -> None:
        self.path = path
        self._writer = writer or f"process-{os.getpid()}"  # No two may write under one name.
        self._lock: Lock | None = None
        self._posted: dict[Key, Version | None] = {}

    def create(self) -> None:
        """Start an empty store, as its learner."""
        with lock_root(self.path.parent), self._writing():
            self.remove()
            self._posted = {}
            self.path.mkdir(0o700, exist_ok=True)
            self._lock = Lock.acquire(self.path / LEARNER_LOCK, patience=1)
            for name in _FOLDERS:
                (self.path / name).mkdir(exist_ok=True)

    def remove(self) -> None:
        for _ in range(3):  # A worker may add a file while the directory is being emptied.
            shutil.rmtree(self.path, ignore_errors=True)
        if self._lock:
            self._lock.release()

    def require_room(self, size: int, purpose: str) -> None:
        with suppress(FileNotFoundError):
            if size > (free := shutil.disk_usage(self.path).free):
                raise NoRoomError(
                    f"{purpose} need {in_bytes(size)} in {self.path.parent}, which has "
                    f"{in_bytes(free)} free. {_REMEDY}"
                )

    @property
    def is_intact(self) -> bool:
        """Whether its folders are there, and the notices are as this end posted them."""
        there = all((self.path / name).exists() for name in (LEARNER_LOCK, *_FOLDERS))
        return there and all(
            version and version == self.version(key) for key, version in self._posted.items()
        )

    @property
    def has_learner(self) -> bool:
        return is_locked(self.path / LEARNER_LOCK)

    def put(self, key: Key, data: bytes) -> None:
        self._write(self.path / key, data)
        self._posted[key] = self.version(key)

    def version(self, key: Key) -> Version | None:
        """Changes whenever the notice is replaced."""
        with suppress(FileNotFoundError):
            found = (self.path / key).stat()
            return found.st_ino, found.st_mtime_ns
        return None

    def get(self, key: Key) -> bytes | None:
        with suppress(FileNotFoundError):
            for directory in (self.path.parent.parent, self.path.parent, self.path):
                require_own(directory)
            return (self.path / key).read_bytes()
        return None

    def send(self, queue: Queue, data: bytes) -> str:
        """Returns the letter's name."""
        name = f"{time.monotonic_ns():020d}-{self._writer}"
        self._write(self.path / queue / name, data)
        return name

    @staticmethod
    def sent_at(name: str) -> float:
        """When a letter was sent, on the monotonic clock, which all processes share."""
        return int(name.partition("-")[0]) / 1e9

    def waiting(self, queue: Queue) -> list[str]:
        """Oldest first: tmpfs lists the newest first, which would starve most actors."""
        with suppress(FileNotFoundError):
            return sorted(os.listdir(self.path / queue))  # noqa: PTH208
        return []

    def holds(self, queue: Queue, name: str) -> bool:
        return (self.path / queue / name).exists()

    def read(self, queue: Queue, name: str, most: int = 2**30) -> bytes | None:
        with suppress(FileNotFoundError), (self.path / queue / name).open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > most:
                raise DamagedError(f"it has {in_bytes(size)}, which is too large")
            return file.read()
        return None

    def discard(self, queue: Queue, name: str) -> None:
        (self.path / queue / name).unlink(missing_ok=True)
        if queue == "jobs":
            self._claim_file(name).unlink(missing_ok=True)

    def claim(self, job: str) -> Slot | None:
        """Take on a job. If its holder dies, another can claim it."""
        with self._writing():
            if lock := Lock.acquire(self._claim_file(job)):
                if self.holds("jobs", job):
                    return Slot(0, lock.count_use(), lock)
                lock.release()
                self.discard("jobs", job)
        return None

    def take_slot(self, role: str, first: int = 0, held: Container[int] = ()) -> Slot | None:
        """The lowest free slot, under whose name this end writes from now on.

        Trying a taken one costs a wait, so a process with many names those that it has `held`.
        """
        with self._writing():
            for number in itertools.filterfalse(held.__contains__, itertools.count(first)):
                if lock := Lock.acquire(self.path / "slots" / f"{role}-{number}", patience=0.002):
                    self._writer = f"{role}-{number}"
                    return Slot(number, lock.count_use(), lock)
        return None

    def workers(self, role: str) -> dict[int, int]:
        """The process id in each slot that is taken."""
        with suppress(FileNotFoundError):
            taken = filter(is_locked, (self.path / "slots").glob(f"{role}-*"))
            return dict(sorted((int(slot.name.rpartition("-")[2]), signer(slot)) for slot in taken))
        return {}

    def _claim_file(self, job: str) -> Path:
        return self.path / "slots" / f"job-{job}"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with suppress(FileNotFoundError), explain_failed_write(self.path, remedy=_REMEDY):
            yield

    def _write(self, path: Path, data: bytes) -> None:
        with suppress(FileNotFoundError):
            aside = self.path / f".{self._writer}.part"
            write_whole(path, [data], durable=False, aside=aside, remedy=_REMEDY)
