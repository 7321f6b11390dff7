"""Writes that nobody ever sees half of."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rbi.errors import RbiError

_DISK_REMEDY = "Free some space and resume. --set checkpoint.replay=false makes a run much smaller."


def write_whole(
    path: Path,
    parts: Iterable[bytes],
    *,
    durable: bool = True,
    aside: Path | None = None,
    remedy: str = _DISK_REMEDY,
) -> None:
    """Write aside and rename into place. A durable write also survives a power cut."""
    aside = aside or path.with_name(f".{path.name}.part")
    parts = list(parts)
    try:
        with explain_failed_write(path, sum(map(len, parts)), remedy), aside.open("wb") as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
    except BaseException:
        with suppress(OSError):
            aside.unlink()
        raise
    aside.replace(path)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def explain_failed_write(path: Path, size: int, remedy: str = _DISK_REMEDY) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise RbiError(
                f"{path} can't be written: {error.strerror}. Work on a copy that you may write to."
            ) from error
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        usage = shutil.disk_usage(path.parent)
        raise RbiError(
            f"There is no room for {megabytes(size)} at {path}: {error.strerror}. Its file system "
            f"has {megabytes(usage.free)} free of {megabytes(usage.total)}. {remedy}"
        ) from error


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e5 else f"{size / 1e3:,.1f} kB"
