"""Finds the workers whose memory keeps growing, so that they are restarted before it runs out."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import psutil

from rbi.runtime.system.resources import Memory, tightest_memory
from rbi.text import in_bytes

_USUAL_BYTES = 400 * 2**20
"""What any worker may take, since an evaluator imports torch only when it gets its first job."""
_NAMED_GROWTH = 2**30
_LEAST_GROWTH = 2**28
"""If the workers have grown by less than this together, memory is short for another reason."""
_CHECK_SECONDS = 1.0
_TIME_FRACTION = 0.005
"""Where there are many processes, checks become rarer, so that they take this much of the time."""
_log = logging.getLogger(__name__)


class LeakDetector:
    """Compares each worker's memory, with that of its children, to what it had after start-up."""

    def __init__(self) -> None:
        self._first: dict[int, int] = {}
        self._named: set[str] = set()
        self._next_check = 0.0

    def due(self, workers: Mapping[str, int]) -> dict[str, str]:
        """Warn of workers that have grown, and return those to restart, each with its reason.

        `workers` has the process ids of those that have finished starting, by name.
        """
        if not workers or time.monotonic() < self._next_check:
            return {}
        started = time.thread_time()
        sizes, memory = _tree_sizes(set(workers.values())), tightest_memory()
        seconds = (time.thread_time() - started) / _TIME_FRACTION
        self._next_check = time.monotonic() + max(seconds, _CHECK_SECONDS)
        self._first = {pid: self._first.get(pid, size) for pid, size in sizes.items()}
        growth, texts = {}, {}
        for name, pid in workers.items():
            usual = max(self._first[pid], _USUAL_BYTES)
            growth[name] = max(sizes[pid] - usual, 0)
            texts[name] = (
                f"has grown from {in_bytes(self._first[pid])} to {in_bytes(sizes[pid])}, so it or "
                "its environment may leak memory."
            )
            if growth[name] > max(_NAMED_GROWTH, usual) and name not in self._named:
                self._named.add(name)
                _log.warning("%s %s It is restarted if memory gets short.", name, texts[name])
        return {name: f"{texts[name]} Now {memory}." for name in to_restart(growth, memory)}


def to_restart(growth: Mapping[str, int], memory: Memory) -> list[str]:
    """Return the workers that have grown most, until the others' growth is less than is free."""
    names, total, free = [], sum(growth.values()), memory.free
    for name in sorted(growth, key=growth.__getitem__, reverse=True):
        if total < max(free, _LEAST_GROWTH):
            break
        names.append(name)
        total, free = total - growth[name], free + growth[name]
    return names


def _tree_sizes(roots: set[int]) -> dict[int, int]:
    """Return the resident memory of each of these processes together with its descendants."""
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process.pid)

    def size(pid: int) -> int:
        with suppress(psutil.Error):
            return psutil.Process(pid).memory_info().rss + sum(map(size, children.pop(pid, ())))
        return 0

    return {pid: size(pid) for pid in roots}
