"""Messages and progress, for a terminal or for a file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from rbi.runtime.metrics.status import Status
from rbi.runtime.system.log_handlers import say

_PLAIN_SECONDS = 15.0


def print_error(text: str) -> None:
    say(f"Error: {text}", to_errors=True)


@contextmanager
def progress_display() -> Iterator[Callable[[Status], None]]:
    """A live bar on a terminal; otherwise a plain line now and then."""
    console = Console(soft_wrap=True)
    if not console.is_terminal or console.is_dumb_terminal:
        yield _PlainLines()
        return
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    bar = Progress(BarColumn(None), text, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("starting", total=1)

    def show(status: Status) -> None:
        with suppress(OSError):
            bar.update(task, completed=status.fraction, description=describe(status), refresh=True)

    bar.start()
    try:
        yield show
    finally:
        with suppress(OSError):
            bar.stop()


def describe(status: Status) -> str:
    parts = [f"{status.fraction:.0%}", f"{status.moment.step:,} steps", f"{status.speed:,.0f}/s"]
    if status.training_score is not None:
        parts.append(f"score {status.training_score:,.1f}")
    if status.evaluation_score is not None:
        parts.append(f"eval {status.evaluation_score:,.1f}")
    if status.phase != "training":
        parts.append(status.phase)
    elif status.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(min(status.seconds_left, 1e12)))} left")
    return "  ".join(parts)


class _PlainLines:
    """Lines get rarer as a run goes on, so that a week of them stays readable."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._next = self._started + _PLAIN_SECONDS

    def __call__(self, status: Status) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next = now + min(max(_PLAIN_SECONDS, (now - self._started) / 20), 600)
            say(describe(status))
