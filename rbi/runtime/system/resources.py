"""The control groups that limit this process, as containers and Slurm set them up."""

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


def group_folders(controller: str) -> list[Path]:
    """This process's own group and all above it, of version 2 and of version 1."""
    folders = []
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, own = _MOUNT / controllers, Path(name.lstrip("/"))
                folders += [root / group for group in (own, *own.parents)]
    return [folder for folder in folders if folder.is_dir()]


def read_numbers(*files: Path) -> list[int]:
    """The numbers in some files; none where a file is missing, or sets no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) >= 0 else []
    return []


def usable_cores() -> int:
    """The cores that the affinity mask and the cgroup's quota leave this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        read_numbers(group / "cpu.max")
        or read_numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        for group in group_folders("cpu")
    ]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in filter(None, quotas))])


class Memory(NamedTuple):
    total: int
    free: int
    owner: str

    def __str__(self) -> str:
        return f"{self.owner} has {in_bytes(self.free)} free of {in_bytes(self.total)}"


def tightest_memory() -> Memory:
    machine = psutil.virtual_memory()
    found = [Memory(machine.total, machine.available, "this machine")]
    for group in group_folders("memory"):
        limit = read_numbers(group / "memory.max") or read_numbers(group / "memory.limit_in_bytes")
        if limit:
            found.append(Memory(limit[0], max(limit[0] - _used(group), 0), "this job's cgroup"))
    return min(found, key=lambda memory: memory.free)


def _used(group: Path) -> int:
    """The group's own figure would count cached files, which give way."""
    with suppress(OSError, ValueError):
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
        return sum(int(counts.get(name, 0)) for name in names)
    return 0


_ENOUGH_FILES = 2**16


def allow_many_files() -> None:
    """For a process that holds a lock and a socket for each of many actors."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
