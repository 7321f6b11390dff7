"""Signals, turned into a request to stop."""

import math
import signal
import threading
import time
from typing import Any, Self

_ECHO_SECONDS = 0.3
"""Wrappers such as `timeout` pass a Ctrl-C on, so that one press may arrive twice."""


class StopRequest:
    """Within the block, a signal only sets `reason`. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.since = 0.0
        self._previous: dict[signal.Signals, Any] = {}
        self._pressed = math.inf

    def request(self, reason: str) -> None:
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
            if time.monotonic() > self._pressed + _ECHO_SECONDS:
                raise KeyboardInterrupt
            self._pressed = min(self._pressed, time.monotonic())
        self.request(signal.Signals(number).name)
