"""Gets the learner out of code that may hang, such as an environment in its own process."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, Self, TypeVar

from rbi.runtime.system.signals import StopRequest
from rbi.runtime.system.timers import Stopwatch

_POKE = signal.SIGURG
"""Ignored by default, so one that comes late does no harm."""
_GRACE_SECONDS = 1.5
_LOOK_SECONDS = 0.2


class StopInterrupt(BaseException):
    """Watched code went on after a request to stop. No `except Exception` in it swallows this."""


class Hung(BaseException):
    """Watched code ran out of time."""


class _Closable(Protocol):
    def close(self) -> None: ...


_Thing = TypeVar("_Thing", bound=_Closable)


class Watchdog:
    """It can interrupt Python code and system calls, and only in the main thread."""

    def __init__(self, stop: StopRequest) -> None:
        self._stop = stop
        self._watch: tuple[float, Stopwatch, float] | None = None  # Start, time taken, timeout.
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._look, daemon=True)
        self._previous: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(_POKE, self._handle) or signal.SIG_DFL
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._previous is not None:
            self._thread.join()
            signal.signal(_POKE, self._previous)

    @contextmanager
    def guard(self, timeout: float = math.inf) -> Iterator[None]:
        """For code that can be left at any point, as it changes nothing that a checkpoint holds."""
        self._watch = (time.monotonic(), Stopwatch(), timeout)
        try:
            yield
        finally:
            self._watch = None

    @contextmanager
    def closing(self, thing: _Thing, timeout: float) -> Iterator[_Thing]:
        """Like `contextlib.closing`, but it gives up on a `close` that hangs."""
        try:
            yield thing
        finally:
            with suppress(StopInterrupt, Hung), self.guard(timeout):
                thing.close()

    def _verdict(self) -> type[BaseException] | None:
        if watch := self._watch:
            (since, taken, timeout), now = watch, time.monotonic()
            if self._stop.reason and now > max(since, self._stop.since) + _GRACE_SECONDS:
                return StopInterrupt
            if taken.seconds() > timeout:
                return Hung
        return None

    def _look(self) -> None:
        while not self._done.wait(_LOOK_SECONDS):
            if self._verdict():
                signal.pthread_kill(threading.main_thread().ident or 0, _POKE)

    def _handle(self, _number: int, _frame: object) -> None:
        if verdict := self._verdict():
            raise verdict
