"""The logging handlers that send rbi's messages to the terminal and to a run's text log."""

import io
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from rbi.store.files import explain_failed_write

_handlers: ContextVar[frozenset[logging.Handler]] = ContextVar("handlers", default=frozenset())


@contextmanager
def messages_to(handler: logging.Handler) -> Iterator[None]:
    """Send rbi's log messages to `handler` within the block.

    Other threads may be training other runs, so their messages are sent only if they run in a copy
    of this context, as those of `asyncio.to_thread` do.
    """
    logger = logging.getLogger("rbi")
    _handlers.set(_handlers.get() | {handler})
    handler.addFilter(lambda _: handler in _handlers.get())
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        _handlers.set(_handlers.get() - {handler})
        if not logger.handlers:  # Otherwise another handler still needs the level.
            logger.setLevel(level)
        with suppress(OSError):
            handler.close()


class _File(logging.FileHandler):
    """A file handler that survives a full disk."""

    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a failed write. A full disk is reported once, by a write that matters more."""


def messages_to_file(
    path: Path, may_write: Callable[[], bool] = lambda: True
) -> AbstractContextManager[None]:
    """Return a context in which rbi's log messages are appended to a file, while `may_write`."""
    with explain_failed_write(path):
        path.parent.mkdir(exist_ok=True)
        handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(lambda _: may_write())
    return messages_to(handler)


class _Terminal(logging.Handler):
    """Prints warnings to stderr, and other messages to stdout."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), to_errors=bool(prefix))


def messages_on_terminal(quiet: bool = False) -> AbstractContextManager[None]:
    """Return a context in which rbi's log messages are printed; if `quiet`, only warnings."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(OSError):  # From now on, escape what the terminal's encoding lacks.
                stream.reconfigure(errors="backslashreplace")
    return messages_to(_Terminal(logging.WARNING if quiet else logging.INFO))


def say(text: str, to_errors: bool = False) -> None:
    """Print a line to stdout, or to stderr. A closed terminal or pipe is ignored."""
    stream = sys.stderr if to_errors else sys.stdout
    with suppress(OSError):  # A closed terminal or pipe must not cost a run its checkpoint.
        print(text, file=stream, flush=True)
