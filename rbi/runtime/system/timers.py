"""Waiting without burning a core."""

import time

_SHORTEST_NAP = 0.0005
_LONGEST_NAP = 0.02
_LONGEST_GAP = 1.0


class Backoff:
    """Sleeps longer and longer while there is no work."""

    def __init__(self) -> None:
        self._nap = _SHORTEST_NAP

    def after(self, worked: bool) -> None:
        if worked:
            self._nap = _SHORTEST_NAP
        else:
            time.sleep(self.next_nap())

    def next_nap(self) -> float:
        nap, self._nap = self._nap, min(1.1 * self._nap, _LONGEST_NAP)
        return nap


class Every:
    """`due` is true once in each period of so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def due(self) -> bool:
        if time.monotonic() < self._next:
            return False
        self.restart()
        return True

    def restart(self) -> None:
        self._next = time.monotonic() + self._seconds


class Stopwatch:
    """For timeouts. Read it often: a long gap counts as a second, as the run was suspended."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._reading = time.monotonic(), 0.0

    def seconds(self) -> float:
        now, (then, counted) = time.monotonic(), self._reading
        counted += min(now - then, _LONGEST_GAP)
        self._reading = now, counted
        return counted
