"""The watchdog, which interrupts hanging code in the learner's process, such as an environment."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, Self, TypeVar

from rbi.runtime.system.signals import StopRequest
from rbi.runtime.system.timers import Stopwatch

_INTERRUPT_SIGNAL = signal.SIGURG
"""The signal that interrupts the main thread. It is ignored by default, so a late one is
harmless."""
_GRACE_SECONDS = 1.5
"""How long guarded code may go on after a request to stop."""
_CHECK_SECONDS = 0.2


class StopInterrupt(BaseException):
    """Raised in guarded code that goes on after a request to stop.

    It is a BaseException, so that no `except Exception` in that code swallows it.
    """


class Hung(BaseException):
    """Raised in guarded code that exceeds its timeout."""


class _Closable(Protocol):
    def close(self) -> None: ...


_Resource = TypeVar("_Resource", bound=_Closable)


class Watchdog:
    """A context that runs a thread, which interrupts guarded code by sending a signal.

    It can interrupt only Python code and system calls, and only in the main thread.
    """

    def __init__(self, stop: StopRequest) -> None:
        self._stop = stop
        self._guarded: tuple[float, Stopwatch, float] | None = None  # Start, time taken, timeout.
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._monitor, daemon=True)
        self._previous: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(_INTERRUPT_SIGNAL, self._handle) or signal.SIG_DFL
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._previous is not None:
            self._thread.join()
            signal.signal(_INTERRUPT_SIGNAL, self._previous)

    @contextmanager
    def guard(self, timeout: float = math.inf) -> Iterator[None]:
        """Interrupt the block after `timeout` seconds, or soon after a request to stop.

        Guard only code that changes nothing that a checkpoint holds, as it may be left at any
        point.
        """
        self._guarded = (time.monotonic(), Stopwatch(), timeout)
        try:
            yield
        finally:
            self._guarded = None

    @contextmanager
    def closing(self, resource: _Resource, timeout: float) -> Iterator[_Resource]:
        """Close `resource` after the block, but give up if its `close` hangs."""
        try:
            yield resource
        finally:
            with suppress(StopInterrupt, Hung), self.guard(timeout):
                resource.close()

    def _due_exception(self) -> type[BaseException] | None:
        """Return the exception that the guarded code is due, or None."""
        if guarded := self._guarded:
            (since, stopwatch, timeout), now = guarded, time.monotonic()
            if self._stop.reason and now > max(since, self._stop.since) + _GRACE_SECONDS:
                return StopInterrupt
            if stopwatch.seconds() > timeout:
                return Hung
        return None

    def _monitor(self) -> None:
        while not self._done.wait(_CHECK_SECONDS):
            if self._due_exception():
                signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT_SIGNAL)

    def _handle(self, _number: int, _frame: object) -> None:
        if exception := self._due_exception():
            raise exception
