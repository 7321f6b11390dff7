"""The store: a directory on the ramdisk through which a learner and its workers pass bytes.

Everything in it can be lost without harm. If it vanishes, reads find nothing and writes are
dropped, until the learner detects that and creates it again.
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
from rbi.store.locks import Lock, holder_pid, is_locked
from rbi.text import in_bytes

Queue: TypeAlias = Literal["chunks", "reports", "jobs"]
"""The queues: actors' chunks and workers' reports go to the learner, and jobs to evaluators."""
Key: TypeAlias = Literal["session", "weights", "quotas", "status"]
"""The keys, all written by the learner: the session, the policy's weights, on-policy actors'
quotas, and the live status ("status")."""
Version: TypeAlias = tuple[int, int]
"""The inode and the modification time of a key's file."""

_FOLDERS = ("chunks", "reports", "jobs", "slots")
_REMEDY = "Choose another place with $RBI_STORE_DIR, or add space (Docker: --shm-size)."


class Slot(NamedTuple):
    """A worker's locked index among the workers of its role, or its claim on a job."""

    number: int
    restarts: int
    """How many workers held it before. Seeds depend on it, so a restart does not repeat them."""
    lock: Lock


class Store:
    """One process's handle on a store, which has keys, queues and slots.

    A key holds only its latest value (`put`, `get`). A queue holds each message until it is
    discarded (`send`, `waiting`, `read`, `discard`). Each value and each message is a file.
    """

    def __init__(self, path: Path, writer: str | None = None) -> None:
        self.path = path
        self._writer = writer or f"process-{os.getpid()}"  # Must be unique among the writers.
        self._lock: Lock | None = None
        self._put_versions: dict[Key, Version | None] = {}

    def create(self) -> None:
        """Create an empty store in place of any old one, and lock it.

        Only the learner does this.
        """
        with lock_root(self.path.parent), self._writing():
            self.remove()
            self._put_versions = {}
            self.path.mkdir(0o700, exist_ok=True)
            self._lock = Lock.acquire(self.path / LEARNER_LOCK, patience=1)
            for name in _FOLDERS:
                (self.path / name).mkdir(exist_ok=True)

    def remove(self) -> None:
        """Delete the store, and release the learner's lock."""
        for _ in range(3):  # A worker may add a file while the directory is being emptied.
            shutil.rmtree(self.path, ignore_errors=True)
        if self._lock:
            self._lock.release()

    def require_room(self, size: int, purpose: str) -> None:
        """Raise NoRoomError unless `size` bytes are free. `purpose` says what needs them."""
        with suppress(FileNotFoundError):
            if size > (free := shutil.disk_usage(self.path).free):
                raise NoRoomError(
                    f"{purpose} need {in_bytes(size)} in {self.path.parent}, which has "
                    f"{in_bytes(free)} free. {_REMEDY}"
                )

    @property
    def is_intact(self) -> bool:
        """Whether the store's folders exist, and its keys still hold what this handle put."""
        exists = all((self.path / name).exists() for name in (LEARNER_LOCK, *_FOLDERS))
        return exists and all(
            version and version == self.version(key) for key, version in self._put_versions.items()
        )

    @property
    def has_learner(self) -> bool:
        """Whether the store's learner is alive."""
        return is_locked(self.path / LEARNER_LOCK)

    def put(self, key: Key, data: bytes) -> None:
        """Replace the value of a key atomically."""
        self._write(self.path / key, data)
        self._put_versions[key] = self.version(key)

    def version(self, key: Key) -> Version | None:
        """Return a token that changes whenever the key is replaced, or None if it has no value."""
        with suppress(FileNotFoundError):
            status = (self.path / key).stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def get(self, key: Key) -> bytes | None:
        """Return the value of a key, or None if it has none."""
        with suppress(FileNotFoundError):
            for directory in (self.path.parent.parent, self.path.parent, self.path):
                require_own(directory)
            return (self.path / key).read_bytes()
        return None

    def send(self, queue: Queue, data: bytes) -> str:
        """Append a message to a queue, and return the message's name."""
        name = f"{time.monotonic_ns():020d}-{self._writer}"
        self._write(self.path / queue / name, data)
        return name

    @staticmethod
    def sent_at(name: str) -> float:
        """Return when a message was sent, on the monotonic clock that all processes share."""
        return int(name.partition("-")[0]) / 1e9

    def waiting(self, queue: Queue) -> list[str]:
        """Return the names of a queue's messages, oldest first.

        They are sorted because tmpfs lists the newest first, which would starve most actors.
        """
        with suppress(FileNotFoundError):
            return sorted(os.listdir(self.path / queue))  # noqa: PTH208
        return []

    def holds(self, queue: Queue, name: str) -> bool:
        """Return whether a message is still in its queue."""
        return (self.path / queue / name).exists()

    def read(self, queue: Queue, name: str, max_bytes: int = 2**30) -> bytes | None:
        """Return a message without removing it, or None if it is gone.

        A message of more than `max_bytes` bytes raises DamagedError, and is not read.
        """
        with suppress(FileNotFoundError), (self.path / queue / name).open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > max_bytes:
                raise DamagedError(f"it has {in_bytes(size)}, which is too large")
            return file.read()
        return None

    def discard(self, queue: Queue, name: str) -> None:
        """Remove a message from its queue. For a job, remove its claim too."""
        (self.path / queue / name).unlink(missing_ok=True)
        if queue == "jobs":
            self._claim_file(name).unlink(missing_ok=True)

    def claim(self, job: str) -> Slot | None:
        """Lock a job for this process, or return None if it is claimed or finished.

        If the process dies, another can claim the job.
        """
        with self._writing():
            if lock := Lock.acquire(self._claim_file(job)):
                if self.holds("jobs", job):
                    return Slot(0, lock.record_holder(), lock)
                lock.release()
                self.discard("jobs", job)
        return None

    def take_slot(self, role: str, first: int = 0, held: Container[int] = ()) -> Slot | None:
        """Lock and return a role's lowest free slot from `first` on, or None if the store is gone.

        This handle then writes under the slot's name. Trying a taken slot costs a short wait, so a
        process with many slots lists them in `held`, and those are skipped.
        """
        with self._writing():
            for number in itertools.filterfalse(held.__contains__, itertools.count(first)):
                if lock := Lock.acquire(self.path / "slots" / f"{role}-{number}", patience=0.002):
                    self._writer = f"{role}-{number}"
                    return Slot(number, lock.record_holder(), lock)
        return None

    def workers(self, role: str) -> dict[int, int]:
        """Return the process id in each taken slot of a role, by slot number."""
        with suppress(FileNotFoundError):
            taken = filter(is_locked, (self.path / "slots").glob(f"{role}-*"))
            return dict(
                sorted((int(slot.name.rpartition("-")[2]), holder_pid(slot)) for slot in taken)
            )
        return {}

    def _claim_file(self, job: str) -> Path:
        return self.path / "slots" / f"job-{job}"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Ignore a store that has vanished, and explain one that is full or read-only."""
        with suppress(FileNotFoundError), explain_failed_write(self.path, remedy=_REMEDY):
            yield

    def _write(self, path: Path, data: bytes) -> None:
        with suppress(FileNotFoundError):
            temporary = self.path / f".{self._writer}.part"
            write_whole(path, [data], durable=False, temporary=temporary, remedy=_REMEDY)
