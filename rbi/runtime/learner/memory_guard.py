"""Warns when the replay buffer will outgrow the memory or the disk, or the learner leaks."""

import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rbi.errors import RbiError
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.runtime.system.resources import tightest_memory
from rbi.runtime.system.timers import Every
from rbi.text import in_bytes

_ENOUGH_ROWS = 1000
_CHECK_SECONDS = 0.5
_RESERVE = 2**28
"""With less memory left than this, a run saves and ends before the kernel kills it."""
_LEAK_BYTES = 2**30
_log = logging.getLogger(__name__)


class ReplayMemoryGuard:
    """Extrapolates from the steps held, repeatedly: frames compress worse as an agent improves."""

    def __init__(self, replay: ReplayBuffer, folder: Path | None) -> None:
        """`folder` is where the buffer is saved, if it is."""
        self._replay, self._folder = replay, folder
        self._warned: set[str] = set()
        self._next_check = 0.0

    def check(self, steps_left: int) -> None:
        """Warn, or raise if memory is nearly gone. Call this after each chunk."""
        ring = self._replay.ring
        rows_to_come = min(ring.capacity - ring.rows, steps_left)
        if ring.rows < _ENOUGH_ROWS or rows_to_come < ring.capacity // 100:
            return
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_SECONDS
        each, memory = self._replay.nbytes / ring.rows, tightest_memory()
        if each * rows_to_come > memory.free:
            fitting = ring.rows + memory.free / each
            message = (
                f"Replay takes {each:,.0f} bytes a step, so it will need "
                f"{in_bytes(each * rows_to_come)} more, but {memory}. Set replay.capacity to "
                f"{0.7 * fitting:.0f} or less, or ask for more memory."
            )
            if memory.free < _RESERVE:
                raise RbiError(message)
            self._warn_once("memory", message)
        if self._folder:
            with suppress(FileNotFoundError):  # The loop finds out where the run has gone.
                self._check_disk(self._folder, ring.chunk_bytes / ring.rows, rows_to_come)

    def _check_disk(self, folder: Path, each: float, rows_to_come: int) -> None:
        if each * rows_to_come > (free := shutil.disk_usage(folder).free):
            self._warn_once(
                "disk",
                f"Saved replay takes {each:,.0f} bytes a step, so it will need "
                f"{in_bytes(each * rows_to_come)} more, but {folder} has {in_bytes(free)} free. "
                "Lower replay.capacity, or set checkpoint.replay=false.",
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            _log.warning("%s", message)
            self._warned.add(topic)


class LearnerLeakGuard:
    """Ends a run whose own process fills the memory, since only a resume can restart that."""

    def __init__(self, replay: ReplayBuffer | None) -> None:
        self._replay, self._timer = replay, Every(_CHECK_SECONDS)
        self._first = self._size()

    def check(self) -> None:
        """Raise RbiError if the process has taken all but the last of the memory."""
        if not self._timer.due() or (growth := self._size() - self._first) < _LEAK_BYTES:
            return
        if (memory := tightest_memory()).free < min(growth, max(_RESERVE, memory.total // 20)):
            raise RbiError(
                f"The learner has grown by {in_bytes(growth)}, besides its replay buffer, and "
                f"{memory}. An environment, a callback or an algorithm in its process may leak "
                "memory."
            )

    def _size(self) -> int:
        return psutil.Process().memory_info().rss - (self._replay.nbytes if self._replay else 0)
