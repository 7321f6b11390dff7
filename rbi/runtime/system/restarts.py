"""When a failed worker is restarted, when it is given up, and the messages about it."""

import logging
import time
import traceback

from rbi.errors import FailedError, RbiError
from rbi.interfaces import OUTSIDE

_MAX_FAILURES = 4
"""A worker is given up after this many consecutive failures."""
_STEADY_SECONDS = 60.0
"""A worker that works for this long has its count of failures reset."""
_FIRST_DELAY = 0.5
_log = logging.getLogger(__name__)


class RestartPolicy:
    """Counts one worker's consecutive failures, and delays its restarts exponentially."""

    def __init__(self, name: str) -> None:
        self.name, self._count, self._retry_at = name, 0, 0.0

    @property
    def may_start(self) -> bool:
        """Whether the delay after the last failure is over."""
        return time.monotonic() >= self._retry_at

    def forget(self) -> None:
        """Reset the count of consecutive failures."""
        self._count = 0

    def add(self, fault: str, worked_for: float = 0.0) -> None:
        """Record a failure and warn of it, or raise FailedError if it is one too many.

        `fault` completes a sentence about the worker, such as "hung for 60 s.". `worked_for` is the
        seconds that it had worked before.
        """
        self._count = 1 if worked_for > _STEADY_SECONDS else self._count + 1
        if self._count >= _MAX_FAILURES:
            raise FailedError(
                f"{self.name} failed {self._count} times in a row. The last time, it {fault}"
            )
        delay = _FIRST_DELAY * 2 ** (self._count - 1)
        self._retry_at = time.monotonic() + delay
        _log.warning("%s %s\nIt starts again in %g s.", self.name, fault, delay)


def no_actors(game_id: str) -> RbiError:
    """Return the error for asking for actors in a run that can't have any."""
    if game_id.startswith(OUTSIDE):
        kind = "that thin clients feed, through `rbi serve`,"
    else:
        kind = "that learns from a data set"
    return RbiError(f"A run {kind} has no actors. Leave out actors.count, and start none.")


def hung(timeout: float) -> str:
    """Return the `fault` text for a worker that timed out."""
    return f"hung for {timeout:g} s. If the environment is just slow, raise actors.timeout."


def hung_here(interruption: BaseException, timeout: float) -> str:
    """Return the `fault` text for a hang in this process, with the traceback of where it hung."""
    where = traceback.format_tb(interruption.__traceback__)[:-1]  # Without the signal handler.
    return f"{hung(timeout)}\n{''.join(where).rstrip()}"
