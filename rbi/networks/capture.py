"""Tells the code of a gradient step that it is being recorded, to be compiled or replayed.

A recording holds tensor operations only. So the few operations that let the host look at a value,
because that is quicker, have a second form with fixed shapes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_obstacles: ContextVar[list[str] | None] = ContextVar("capture", default=None)


@contextmanager
def capturing() -> Iterator[list[str]]:
    """Mark the block as being recorded. Yield the reasons why the recording can't be used."""
    obstacles: list[str] = []
    token = _obstacles.set(obstacles)
    try:
        yield obstacles
    finally:
        _obstacles.reset(token)


def is_capturing() -> bool:
    return _obstacles.get() is not None


def cannot_capture(reason: str) -> None:
    """Keep the step that is being recorded, if there is one, from being compiled."""
    if (obstacles := _obstacles.get()) is not None:
        obstacles.append(reason)
