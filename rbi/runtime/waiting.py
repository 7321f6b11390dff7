"""Waiting without burning a core."""

import time

_SHORTEST_NAP = 0.0005
_LONGEST_NAP = 0.02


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
