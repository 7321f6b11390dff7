"""Warns when the replay buffer will outgrow the memory or the disk."""

import logging
import shutil
import time
from pathlib import Path

from rbi.errors import RbiError
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.runtime.system.resources import tightest_memory
from rbi.text import in_bytes

_ENOUGH_ROWS = 1000
_CHECK_SECONDS = 0.5
_RESERVE = 2**28
"""With less memory left than this, a run saves and ends before the kernel kills it."""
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
            each, free = ring.chunk_bytes / ring.rows, shutil.disk_usage(self._folder).free
            if each * rows_to_come > free:
                self._warn_once(
                    "disk",
                    f"Saved replay takes {each:,.0f} bytes a step, so it will need "
                    f"{in_bytes(each * rows_to_come)} more, but {self._folder} has "
                    f"{in_bytes(free)} free. Lower replay.capacity, or set "
                    "checkpoint.replay=false.",
                )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            _log.warning("%s", message)
            self._warned.add(topic)
