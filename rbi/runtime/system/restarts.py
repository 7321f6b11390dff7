"""When a worker that has failed may try again, and when it is given up."""

import logging
import time
import traceback

from rbi.errors import FailedError, RbiError
from rbi.interfaces import OUTSIDE

_MOST_IN_A_ROW = 4
_STEADY_SECONDS = 60.0
"""A worker that works this long has its earlier failures forgotten."""
_FIRST_DELAY = 0.5
_log = logging.getLogger(__name__)


class RestartPolicy:
    def __init__(self, name: str) -> None:
        self._name, self._count, self._retry_at = name, 0, 0.0

    @property
    def may_start(self) -> bool:
        return time.monotonic() >= self._retry_at

    def forget(self) -> None:
        self._count = 0

    def add(self, fault: str, worked_for: float = 0.0) -> None:
        """`fault` ends a sentence about the worker. Too many in a row are raised."""
        self._count = 1 if worked_for > _STEADY_SECONDS else self._count + 1
        if self._count >= _MOST_IN_A_ROW:
            raise FailedError(f"{self._name} was started {self._count} times, and last {fault}")
        delay = _FIRST_DELAY * 2 ** (self._count - 1)
        self._retry_at = time.monotonic() + delay
        _log.warning("%s %s\nIt starts again in %g s.", self._name, fault, delay)


def no_actors(game_id: str) -> RbiError:
    is_outside = game_id.startswith(OUTSIDE)
    kind = (
        "that thin clients play, through `rbi serve`,"
        if is_outside
        else "that learns from a data set"
    )
    return RbiError(f"A run {kind} has no actors. Leave out --n-actors and --ray.")


def hung(timeout: float) -> str:
    return f"hung for {timeout:g} s. If that is no fault, raise actors.timeout."


def hung_here(interruption: BaseException, timeout: float) -> str:
    """For a hang in this process. The last frame is that of the signal's handler."""
    where = traceback.format_tb(interruption.__traceback__)[:-1]
    return f"{hung(timeout)}\n{''.join(where).rstrip()}"
