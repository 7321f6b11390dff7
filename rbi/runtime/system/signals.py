"""Turning SIGINT, SIGTERM, SIGUSR1 and SIGHUP into a request to stop cleanly."""

import math
import signal
import threading
import time
from typing import Any, Self

_DUPLICATE_SECONDS = 0.3
"""A second SIGINT within this time is the same Ctrl-C: wrappers such as `timeout` forward it, so
one press may arrive twice."""


class StopRequest:
    """A context in which a signal only sets `reason`, which the main loop checks.

    A second Ctrl-C raises KeyboardInterrupt at once.
    """

    def __init__(self) -> None:
        self.reason: str | None = None
        self.since = 0.0
        self._previous: dict[signal.Signals, Any] = {}
        self._first_ctrl_c = math.inf

    def request(self, reason: str) -> None:
        """Ask for a stop. Only the first request's reason and time are kept."""
        if self.reason is None:
            self.reason, self.since = reason, time.monotonic()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
                numbers.append(signal.SIGHUP)
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT:
            if time.monotonic() > self._first_ctrl_c + _DUPLICATE_SECONDS:
                raise KeyboardInterrupt
            self._first_ctrl_c = min(self._first_ctrl_c, time.monotonic())
        self.request(signal.Signals(number).name)
