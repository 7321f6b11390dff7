"""How a live run is doing, for whoever shows it."""

import time
from collections import deque
from typing import NamedTuple

from rbi.runs.manifest import Moment

_SPEED_SECONDS = 30.0


class Status(NamedTuple):
    moment: Moment
    fraction: float
    phase: str
    speed: float
    """Steps a second."""
    seconds_left: float | None
    training_score: float | None
    evaluation_score: float | None


class Speedometer:
    """Rates over the last half minute."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, int, float]] = deque()

    def read(self, steps: int, fraction: float) -> tuple[float, float | None]:
        """Steps a second, and the seconds until `fraction` reaches 1."""
        now = time.monotonic()
        if len(self._readings) == 1 and self._readings[0][1] == steps:
            self._readings.clear()  # The actors' start-up is no part of the speed.
        self._readings.append((now, steps, fraction))
        while self._readings[0][0] < now - _SPEED_SECONDS:
            self._readings.popleft()
        then, steps_then, fraction_then = self._readings[0]
        if fraction <= fraction_then:
            return 0.0, None
        seconds = now - then
        return (steps - steps_then) / seconds, seconds * (1 - fraction) / (fraction - fraction_then)
