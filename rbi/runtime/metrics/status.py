"""A live run's progress and speed, for the terminal and for other displays."""

import time
from collections import defaultdict, deque
from typing import NamedTuple

from rbi.runs.manifest import Counters

_SPEED_SECONDS = 30.0


class Status(NamedTuple):
    """A summary of a live run."""

    moment: Counters
    fraction: float
    """The fraction of the run that is done."""
    phase: str
    speed: float
    """Environment steps per second."""
    seconds_left: float | None
    training_score: float | None
    evaluation_score: float | None
    evaluation: str | None = None
    """How far the evaluation in progress has come, in words."""


class Speedometer:
    """Measures how fast the counters in `totals` have grown over the last 30 seconds."""

    def __init__(self) -> None:
        self.totals: defaultdict[str, float] = defaultdict(float)
        self._readings: deque[tuple[float, dict[str, float]]] = deque()

    def read(self) -> defaultdict[str, float]:
        """Return each counter's growth per second."""
        now, readings = time.monotonic(), self._readings
        if len(readings) == 1 and readings[0][1].get("steps") == self.totals.get("steps"):
            readings.clear()  # Leave the actors' start-up time out of the speed.
        readings.append((now, dict(self.totals)))
        while readings[0][0] < now - _SPEED_SECONDS:
            readings.popleft()
        then, before = readings[0]
        growth = {name: total - before.get(name, 0) for name, total in self.totals.items()}
        return defaultdict(float, {n: g / (now - then) for n, g in growth.items() if now > then})
