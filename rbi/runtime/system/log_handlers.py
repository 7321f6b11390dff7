"""Where the package's messages go."""

import io
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from rbi.store.files import explain_failed_write


@contextmanager
def messages_to(handler: logging.Handler) -> Iterator[None]:
    """Only this thread's messages, since other threads may be training other runs."""
    logger, thread = logging.getLogger("rbi"), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread)
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        if not logger.handlers:  # Otherwise someone else still listens.
            logger.setLevel(level)
        with suppress(OSError):
            handler.close()


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is told of once, by whatever can't do without it."""


def messages_to_file(path: Path) -> AbstractContextManager[None]:
    with explain_failed_write(path):
        path.parent.mkdir(exist_ok=True)
        handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return messages_to(handler)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), to_errors=bool(prefix))


def messages_on_terminal(quiet: bool = False) -> AbstractContextManager[None]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(OSError):  # From now on, escape what the terminal's encoding lacks.
                stream.reconfigure(errors="backslashreplace")
    return messages_to(_Terminal(logging.WARNING if quiet else logging.INFO))


def say(text: str, to_errors: bool = False) -> None:
    stream = sys.stderr if to_errors else sys.stdout
    with suppress(OSError):  # A closed terminal or pipe must not cost a run its checkpoint.
        print(text, file=stream, flush=True)
