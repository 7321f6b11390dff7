"""Timers for polling loops: back-off while idle, periodic tasks, and timeouts."""

import time

_MIN_SLEEP = 0.0005
_MAX_SLEEP = 0.02
_MAX_GAP = 1.0


class Backoff:
    """Sleeps for longer and longer while there is no work, so that polling uses little CPU."""

    def __init__(self) -> None:
        self._delay = _MIN_SLEEP

    def after(self, worked: bool) -> None:
        """Call this after each poll. It sleeps if there was no work, and else resets the delay."""
        if worked:
            self._delay = _MIN_SLEEP
        else:
            time.sleep(self.next_delay())

    def next_delay(self) -> float:
        """Return the seconds to sleep now, and lengthen the next delay."""
        delay, self._delay = self._delay, min(1.1 * self._delay, _MAX_SLEEP)
        return delay


class Every:
    """A timer for doing something once every `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def due(self) -> bool:
        """Return whether the period is over, and if so start the next one."""
        if time.monotonic() < self._next:
            return False
        self.restart()
        return True

    def restart(self) -> None:
        """Start a new period now."""
        self._next = time.monotonic() + self._seconds


class Stopwatch:
    """Measures time for a timeout, without the time in which the run was suspended.

    Read it often: a gap between readings counts as one second at most.
    """

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._reading = time.monotonic(), 0.0

    def seconds(self) -> float:
        """Return the seconds counted since the last restart."""
        now, (then, counted) = time.monotonic(), self._reading
        counted += min(now - then, _MAX_GAP)
        self._reading = now, counted
        return counted
