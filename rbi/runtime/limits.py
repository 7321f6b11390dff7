"""Limits that the system sets on a process."""

import resource
from contextlib import suppress

_ENOUGH_FILES = 2**16


def allow_many_files() -> None:
    """For a process that holds a lock and a socket for each of many actors."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
