"""The progress of a run, as a bar on a terminal or as plain lines in a file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from rbi.runtime.metrics.status import Status
from rbi.runtime.system.log_handlers import say
from rbi.text import as_score

_PLAIN_SECONDS = 15.0
"""The shortest time between two plain lines."""


@contextmanager
def progress_display() -> Iterator[Callable[[Status], None]]:
    """Yield a function that shows a status: in a bar on a terminal, else in occasional lines."""
    console = Console(soft_wrap=True)
    if not console.is_terminal or console.is_dumb_terminal:
        yield _PlainLines()
        return
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    bar = Progress(BarColumn(None), text, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("starting", total=1)

    def show(status: Status) -> None:
        with suppress(OSError):
            bar.update(task, completed=status.fraction, description=_describe(status), refresh=True)

    bar.start()
    try:
        yield show
    finally:
        with suppress(OSError):
            bar.stop()


def _describe(status: Status) -> str:
    parts = [f"{status.fraction:.0%}", f"{status.moment.step:,} steps", f"{status.speed:,.0f}/s"]
    if status.training_score is not None:
        parts.append(f"score {as_score(status.training_score)}")
    if status.evaluation_score is not None:
        parts.append(f"eval {as_score(status.evaluation_score)}")
    if status.phase == "evaluating" and status.evaluation:
        parts.append(f"evaluating: {status.evaluation} (see eval.max_frames)")
    elif status.phase != "training":
        parts.append(status.phase)
    elif status.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(min(status.seconds_left, 1e12)))} left")
    return "  ".join(parts)


class _PlainLines:
    """Prints a status now and then, ever more rarely, so that a week's output stays readable."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._next = self._started + _PLAIN_SECONDS

    def __call__(self, status: Status) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next = now + min(max(_PLAIN_SECONDS, (now - self._started) / 20), 600)
            say(_describe(status))
