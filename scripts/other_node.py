"""Run an rbi command as if on another node, which shares only $RBI_BASE_DIR with this one.

Usage: python scripts/other_node.py HOST [--locks KIND] [--clock S] [--journal FILE] -- ARGUMENT ...

So that nobody waits long, a lease lasts for 6 seconds, and a recording is saved every 0.3 seconds.
It works on Linux only.
"""

import argparse
import errno
import fcntl
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rbi.cli.main import main as run_command
from rbi.store import lease

SHORT_LEASE = {"EXPIRY_SECONDS": 6.0, "_RENEW_SECONDS": 0.1, "_WATCH_SECONDS": 2.0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host")
    parser.add_argument(
        "--locks",
        choices=["local", "absent"],
        default="local",
        help="Whether a file lock on the shared disk is seen by nobody else, or gives ENOSYS.",
    )
    parser.add_argument("--clock", type=float, default=0, help="Seconds that its clock is ahead.")
    parser.add_argument("--journal", type=Path, help="Gets its process id for each file it saves.")
    parser.add_argument("arguments", nargs="+")
    node, shared = parser.parse_args(), Path(os.environ["RBI_BASE_DIR"])
    real_flock, real_time, real_utime = fcntl.flock, time.time, os.utime

    def flock(descriptor: int, operation: int) -> None:
        if not Path(f"/proc/self/fd/{descriptor}").readlink().is_relative_to(shared):
            real_flock(descriptor, operation)
        elif node.locks == "absent":
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    def utime(path: Any, times: Any = None, **more: Any) -> None:
        """Stamp a file with the node's own time, as Lustre does."""
        real_utime(path, times if times or more else (time.time(), time.time()), **more)

    def note_write(event: str, details: tuple[Any, ...]) -> None:
        if event == "os.rename" and Path(details[1]).is_relative_to(shared):
            with node.journal.open("a") as file:
                print(os.getpid(), file=file)

    if node.journal:
        sys.addaudithook(note_write)
    if node.arguments[0] == "record":
        patch("rbi.tools.record._FLUSH_SECONDS", 0.3).start()
    with (
        patch.object(fcntl, "flock", flock),
        patch.object(os, "utime", utime),
        patch.object(socket, "gethostname", lambda: node.host),
        patch.object(time, "time", lambda: real_time() + node.clock),
        patch.dict(vars(lease), SHORT_LEASE),
    ):
        run_command(node.arguments)


if __name__ == "__main__":
    main()
