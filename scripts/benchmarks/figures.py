"""A benchmark's result, and interleaved timing, so that noise affects all candidates alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Figure:
    """One row of the benchmark's table: a measured quantity, and the target that it should meet."""

    measure: str
    against: str
    values: Sequence[float]
    """The value in each round."""
    target: float | None = None
    detail: str = ""
    lower_is_better: bool = False

    def as_dict(self) -> dict[str, Any]:
        values = list(map(float, self.values))  # JSON does not know numpy's numbers.
        median, sign = statistics.median(values), -1 if self.lower_is_better else 1
        met = None if self.target is None else sign * median >= sign * self.target
        return vars(self) | {"values": values, "median": median, "met": met}

    def as_row(self) -> str:
        found = self.as_dict()
        spread = f"{_format_number(min(self.values))} to {_format_number(max(self.values))}"
        target = "" if self.target is None else _format_number(self.target)
        target += ", missed" if found["met"] is False else ""
        cells = [
            self.measure,
            self.against,
            _format_number(found["median"]),
            spread,
            target,
            self.detail,
        ]
        return f"| {' | '.join(cells)} |"


HEADER = "| Measure | Against | Median | Range | Target | Detail |\n|---|---|---|---|---|---|"


def interleaved(
    candidates: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """Return each candidate's result in each round. Their order is reversed every round."""
    results: dict[str, list[float]] = {name: [] for name in candidates}
    for number in range(rounds):
        for name in list(candidates)[:: -1 if number % 2 else 1]:
            results[name].append(candidates[name]())
    return results


def speed_ratio(
    measure: str,
    against: str,
    ours: list[float],
    theirs: list[float],
    target: float | None,
    unit: str,
) -> Figure:
    """Return a figure of our speed divided by theirs, round by round."""
    detail = f"{statistics.median(ours):,.0f} and {statistics.median(theirs):,.0f} {unit}"
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return Figure(measure, against, ratios, target, detail)


def rate(work: Callable[[], object], size: int, seconds: float = 0.5) -> Callable[[], float]:
    """Return a function that repeats `work` for `seconds`, and returns its items per second.

    One call of `work` processes `size` items.
    """

    def measure() -> float:
        work()
        started, count = time.perf_counter(), 0
        while (taken := time.perf_counter() - started) < seconds:
            work()
            count += size
        return count / taken

    return measure


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
