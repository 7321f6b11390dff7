"""Ends the processes that an environment has started outside its worker's process group.

Such a process, a simulator for example, gets no signal when the worker dies. But it inherits the
environment variable `MARK`, by which it is found later.
"""

import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rbi.store.location import lock_root
from rbi.store.locks import Lock, is_locked

MARK = "RBI_STARTED_BY"
"""Its value is a command's random id, and for a worker and its children also the worker's."""
_PREFIX = ".rbi-command-"


@contextmanager
def marking_children(root: Path) -> Iterator[None]:
    """Mark the processes that are started in the block, for `end_orphans` if this one is killed.

    Until the block ends, a locked file beside the stores' `root` holds the mark in its name.
    """
    mark, previous = secrets.token_hex(8), os.environ.get(MARK)
    file = root.with_name(_PREFIX + mark)
    with lock_root(root):
        lock = Lock.acquire(file)
    assert lock
    os.environ[MARK] = mark
    try:
        yield
    finally:
        os.environ.pop(MARK, None)
        os.environ.update({MARK: previous} if previous else {})
        file.unlink(missing_ok=True)
        lock.release()


def worker_mark() -> str:
    """Return a new mark for a worker of this command."""
    return f"{os.environ.get(MARK, '').partition('/')[0]}/{secrets.token_hex(8)}"


def end_orphans(root: Path) -> list[str]:
    """Kill the processes that killed commands have left, and return their names and ids."""
    with lock_root(root):
        dead = [file for file in root.parent.glob(f"{_PREFIX}*") if not is_locked(file)]
        # A command removes its file before it unlocks it, so one that is gone ended cleanly.
        ended = kill_marked([file.name.removeprefix(_PREFIX) for file in dead if file.exists()])
        for file in dead:
            file.unlink(missing_ok=True)
    return ended


def kill_marked(marks: Collection[str]) -> list[str]:
    """Kill the processes with these marks of commands or workers. Return their names and ids."""
    ended = []
    for pid in psutil.pids() if marks else ():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            mark = process.environ().get(MARK)
            if mark and pid != os.getpid() and (mark in marks or mark.partition("/")[0] in marks):
                name = process.name()
                process.kill()
                ended.append(f"{name} (process {pid})")
    return ended
