"""Atomic file writes, and file errors reworded with a cause and a remedy."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rbi.errors import DamagedError, NoRoomError, RbiError
from rbi.text import in_bytes

_DISK_REMEDY = (
    "Free some space and resume. Setting checkpoint.replay=false makes a run much smaller."
)


def write_whole(
    path: Path,
    parts: Iterable[bytes],
    *,
    durable: bool = True,
    temporary: Path | None = None,
    remedy: str = _DISK_REMEDY,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Write a file atomically: write a temporary file, then rename it to `path`.

    Args:
        path: The file to write.
        parts: Its content.
        durable: Whether to sync it to disk, so that it also survives a power cut.
        temporary: The temporary file. By default it is a hidden file beside `path`.
        remedy: The advice to give if the disk is full.
        check: Raises if this process may no longer write. It is called first, and before renaming.
    """
    check()
    temporary = temporary or path.with_name(f".{path.name}.part")
    parts = list(parts)
    try:
        with explain_failed_write(path, sum(map(len, parts)), remedy):
            temporary.unlink(missing_ok=True)  # If it were a link, the write would follow it.
            with temporary.open("xb") as file:
                file.writelines(parts)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            check()
            temporary.replace(path)
    except BaseException:
        with suppress(OSError, RbiError):
            check()  # Or the temporary file may be that of the next writer.
            temporary.unlink()
        raise
    if durable:
        sync(path.parent)


def make_folder(path: Path, parents: bool = False) -> None:
    """Create a folder unless it exists, so that it also survives a power cut."""
    if not path.is_dir():
        if parents:
            make_folder(path.parent, parents)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    """Flush a file or a directory to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def explain_failed_write(path: Path, size: int = 0, remedy: str = _DISK_REMEDY) -> Iterator[None]:
    """Turn a permission error or a full disk within the block into an error with a remedy."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise RbiError(
                f"{path} can't be written: {error.strerror}. Work on a copy that you may write to."
            ) from error
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        usage = shutil.disk_usage(next(filter(Path.exists, [path, *path.parents])))
        wanted = f" for {in_bytes(size)}" if size else ""
        raise NoRoomError(
            f"There is no room{wanted} at {path}: {error.strerror}. Its file system "
            f"has {in_bytes(usage.free)} free of {in_bytes(usage.total)}. {remedy}"
        ) from error


def read_whole(path: Path) -> bytes:
    """Return a file's bytes. Raise DamagedError if it is missing or lies on a bad sector."""
    try:
        return path.read_bytes()
    except FileNotFoundError as error:
        raise DamagedError(f"{path} is missing") from error
    except OSError as error:
        kind = DamagedError if error.errno in (errno.EIO, errno.EBADMSG) else RbiError
        raise kind(f"{path} can't be read: {error.strerror}") from error
