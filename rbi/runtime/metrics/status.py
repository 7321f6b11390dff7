"""How a live run is doing, for whoever shows it."""

import time
from collections import defaultdict, deque
from typing import NamedTuple

from rbi.runs.manifest import Counters

_SPEED_SECONDS = 30.0


class Status(NamedTuple):
    moment: Counters
    fraction: float
    phase: str
    speed: float
    """Steps a second."""
    seconds_left: float | None
    training_score: float | None
    evaluation_score: float | None


class Speedometer:
    """How fast named totals have grown over the last half minute."""

    def __init__(self) -> None:
        self.totals: defaultdict[str, float] = defaultdict(float)
        self._readings: deque[tuple[float, dict[str, float]]] = deque()

    def read(self) -> defaultdict[str, float]:
        """Each total's growth in a second."""
        now, readings = time.monotonic(), self._readings
        if len(readings) == 1 and readings[0][1].get("steps") == self.totals.get("steps"):
            readings.clear()  # The actors' start-up is no part of the speed.
        readings.append((now, dict(self.totals)))
        while readings[0][0] < now - _SPEED_SECONDS:
            readings.popleft()
        then, before = readings[0]
        growth = {name: total - before.get(name, 0) for name, total in self.totals.items()}
        return defaultdict(float, {n: g / (now - then) for n, g in growth.items() if now > then})
