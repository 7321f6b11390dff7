"""Leases: exclusive access on a shared disk, where other machines may not see a file lock.

A lease is a file lock together with an empty file in the folder beside it. That file's name says
who holds the lease, and the holder renews its modification time. A process holds the lease once it
has made its file and then finds no other, so two that try at once both step back.

Machines' clocks may differ. So a lease is taken from its holder only after the taker has watched it
go unrenewed for `EXPIRY_SECONDS`, on its own clock.
"""

import errno
import logging
import os
import random
import re
import secrets
import socket
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from rbi.store.locks import Lock, is_locked

EXPIRY_SECONDS = 30.0
_RENEW_SECONDS = 2.0
_WATCH_SECONDS = 5.0
"""How long a listing waits for the renewal of a lease that is old by this machine's clock."""
_POLL_SECONDS = 0.1
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_NAME = re.compile(r"(?P<host>.*)\+(?P<place>\w+)\+(?P<pid>\d+)\+(?P<folder>\d+)\+\w+")
_log = logging.getLogger(__name__)


@dataclass
class _Holder:
    """What this process has seen of another's lease."""

    file: Path
    host: str
    modified: float
    since: float
    """When that modification time was first seen, on the monotonic clock."""
    was_renewed: bool = False

    @property
    def silence(self) -> float:
        """The seconds for which it has been seen unrenewed."""
        return time.monotonic() - self.since

    @property
    def seems_alive(self) -> bool:
        is_recent = self.was_renewed or abs(time.time() - self.modified) < EXPIRY_SECONDS
        return is_recent and self.silence < EXPIRY_SECONDS


_seen: dict[Path, _Holder] = {}


class Lease:
    """The right to change something on a disk, until `release` or until another process takes it.

    A thread renews it. Check `is_held` before each change, since the process may have been
    suspended for longer than the lease lasts.
    """

    def __init__(self, file: Path, descriptor: int, lock: Lock | None, keeps_folder: bool) -> None:
        self.file, self._descriptor, self._lock = file, descriptor, lock
        self._keeps_folder = keeps_folder
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._renew, daemon=True)
        self._thread.start()

    @classmethod
    def acquire(cls, path: Path, patience: float = 0.0, keeps_folder: bool = False) -> Self | None:
        """Take the lease of the lock file `path`, or return None if its holder stays alive.

        A live holder is waited for for `patience` seconds, and a silent one until it expires.
        With `keeps_folder`, the lease's folder stays after its release, as `was_taken` needs.
        """
        deadline, folder, lock = time.monotonic() + patience, folder_of(path), None
        if folder.is_symlink():  # Another user's run could lead anywhere.
            raise OSError(errno.ELOOP, f"{folder.name} is a symbolic link")
        try:
            if (lock := Lock.acquire(path, patience)) is None:
                return None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        try:
            while outwait(path) or time.monotonic() < deadline:
                if claim := _claim(folder):
                    lease, lock = cls(*claim, lock, keeps_folder), None
                    return lease
                # Not the global generator, which a run may have seeded like the other contender's.
                time.sleep(random.SystemRandom().uniform(0, _POLL_SECONDS))
            return None
        finally:
            if lock:
                lock.release()

    @property
    def is_held(self) -> bool:
        """Whether the lease's file is still in its place."""
        try:
            self.file.read_bytes()  # Unlike a stat, this is never answered from an NFS cache.
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
        return True

    @property
    def was_taken(self) -> bool:
        """Whether another process has taken the lease, as opposed to its folder having gone."""
        return not self.is_held and self.file.parent.is_dir() and not self.moved_to()

    def moved_to(self) -> Path | None:
        """Return where the lease's file is now, or None if it was removed."""
        paths = [Path(one.path) for one in psutil.Process().open_files()]
        return next((path for path in paths if path.name == self.file.name), None)

    def release(self) -> None:
        if not self._released.is_set():
            self._released.set()
            self._thread.join()
            file = self.file if self.is_held else self.moved_to()
            os.close(self._descriptor)
            with suppress(OSError):
                (file or self.file).unlink()
                if not self._keeps_folder:
                    self.file.parent.rmdir()
            _seen.pop(self.file, None)
            if self._lock:
                self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # The file server may come back before the lease expires.
                os.utime(self._descriptor)


def folder_of(path: Path) -> Path:
    """Return the folder that holds the lease of the lock file `path`."""
    return path.with_name(f"{path.stem}-lease")


def is_leased(path: Path) -> bool:
    """Return whether a live process seems to hold the lease. It changes nothing.

    This may watch the lease for a few seconds. After `watch`, many leases share that time.
    """
    if _is_locked_here(path):
        return True
    while holders := _holders(folder_of(path)):
        if any(holder.seems_alive for holder in holders):
            return True
        if all(holder.silence > _WATCH_SECONDS for holder in holders):
            break
        time.sleep(_POLL_SECONDS)
    return False


def watch(path: Path) -> None:
    """Begin to watch a lease, so that a later question about it is answered sooner."""
    with suppress(OSError):
        _holders(folder_of(path))


def outwait(path: Path) -> bool:
    """Wait until the lease is renewed, and return False, or until it is free, and return True.

    The file of a dead or an expired holder is removed, which ends its right to write.
    """
    folder, has_logged = folder_of(path), False
    while holders := _holders(folder, remove_dead=True):
        for holder in holders:
            if holder.silence > EXPIRY_SECONDS:
                holder.file.unlink(missing_ok=True)
            elif holder.was_renewed and holder.silence < _WATCH_SECONDS:
                return False
            elif holder.silence > _WATCH_SECONDS and not has_logged:
                message = "The process on %s that holds %s is silent. Taking over in %.0f s."
                _log.info(message, holder.host, path, EXPIRY_SECONDS - holder.silence)
                has_logged = True
        time.sleep(_POLL_SECONDS)
    return True


def _claim(folder: Path) -> tuple[Path, int] | None:
    """Make a file in the folder, and return it with its descriptor if it is the only one."""
    with suppress(FileExistsError):
        folder.mkdir()
    with suppress(FileNotFoundError):  # The last holder may be removing the folder.
        if not _holders(folder):
            file = folder / _new_name(folder)
            descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            if [holder.file for holder in _holders(folder)] == [file]:
                return file, descriptor
            os.close(descriptor)
            file.unlink()
    return None


def _is_locked_here(path: Path) -> bool:
    try:
        return is_locked(path)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return False


def _holders(folder: Path, remove_dead: bool = False) -> list[_Holder]:
    """Return the processes that have a file in a lease's folder, and are not known to be dead."""
    holders = []
    for file in _files_in(folder):
        try:
            if not (name := _NAME.fullmatch(file.name)):
                continue
            with file.open("rb") as opened:  # Opening it renews an NFS cache of its times.
                modified = os.fstat(opened.fileno()).st_mtime
            if _is_dead(name, folder):
                if remove_dead:
                    file.unlink()
                continue
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            continue
        if (holder := _seen.get(file)) is None or holder.modified != modified:
            was_renewed = holder is not None and holder.silence < EXPIRY_SECONDS
            holder = _Holder(file, name["host"], modified, time.monotonic(), was_renewed)
        holders.append(holder)
        _seen[file] = holder
    return holders


def _files_in(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return list(folder.iterdir())
    return []


def _is_dead(name: re.Match[str], folder: Path) -> bool:
    """Return whether the holder is a process of this machine that has ended or holds a copy."""
    if name["place"] != _place():
        return False
    pid = int(name["pid"])
    if int(name["folder"]) != folder.stat().st_ino or not psutil.pid_exists(pid):
        return True
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return False


def _new_name(folder: Path) -> str:
    host = re.sub(r"[^\w.-]", "-", socket.gethostname())
    return f"{host}+{_place()}+{os.getpid()}+{folder.stat().st_ino}+{secrets.token_hex(4)}"


def _place() -> str:
    """Return an id of the machine, its boot and its container, within which process ids hold."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return f"{zlib.crc32(str(parts).encode()):08x}"
