"""The cores, memory and open files that this process may use.

Containers and Slurm limit cores and memory through control groups (cgroups), so those are read too.
"""

import math
import os
import resource
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rbi.text import in_bytes

_MOUNT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_ENOUGH_FILES = 2**16


def usable_cores() -> int:
    """Return how many cores the affinity mask and the cgroups' quotas leave this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        _read_numbers(group / "cpu.max")
        or _read_numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        for group in _cgroup_folders("cpu")
    ]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in filter(None, quotas))])


class Memory(NamedTuple):
    """The total and the free bytes of memory under one limit."""

    total: int
    free: int
    owner: str
    """What sets the limit, in words: the machine or a cgroup."""

    def __str__(self) -> str:
        return f"{self.owner} has {in_bytes(self.free)} free of {in_bytes(self.total)}"


def tightest_memory() -> Memory:
    """Return the memory of the machine or of a cgroup, whichever has the least free."""
    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available, "this machine")]
    for group in _cgroup_folders("memory"):
        limit = _read_numbers(group / "memory.max") or _read_numbers(
            group / "memory.limit_in_bytes"
        )
        if limit:
            limits.append(
                Memory(limit[0], max(limit[0] - _used_bytes(group), 0), "this job's cgroup")
            )
    return min(limits, key=lambda memory: memory.free)


def allow_many_files() -> None:
    """Raise the limit on open files, for a process with a lock and a socket for each actor."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _cgroup_folders(controller: str) -> list[Path]:
    """Return the folders of this process's cgroup and its ancestors, in cgroups v1 and v2."""
    folders = []
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, own = _MOUNT / controllers, Path(name.lstrip("/"))
                folders += [root / group for group in (own, *own.parents)]
    return [folder for folder in folders if folder.is_dir()]


def _read_numbers(*files: Path) -> list[int]:
    """Return the integers in some cgroup files, or [] if one is missing or sets no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) >= 0 else []
    return []


def _used_bytes(group: Path) -> int:
    """Return the bytes that a cgroup uses, without cached files, which the kernel can reclaim."""
    with suppress(OSError, ValueError):
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
        return sum(int(counts.get(name, 0)) for name in names)
    return 0
