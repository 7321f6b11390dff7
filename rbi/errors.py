"""Errors that are shown to the user as a message, without a traceback."""

import difflib
import enum
import traceback
from collections.abc import Iterable


class ExitCode(enum.IntEnum):
    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2
    STOPPED = 3


class RbiError(Exception):
    """A problem that the user can mend. The message names the cause and the remedy."""


class FailedError(RbiError):
    """A run, or a worker, got under way and then could not go on."""


class StoppedError(RbiError):
    """A signal came before there was a run to save."""


class RunFinished(RbiError):
    """The run that a thin client plays for has reached its length."""


class DamagedError(RbiError):
    """Stored or received bytes are cut short, altered or not of the expected format."""


class NoRoomError(RbiError):
    """A file system is full, or a quota is used up."""


def explain(error: BaseException) -> str:
    """Our own errors speak for themselves. Any other may be in the user's code, so shows where."""
    if isinstance(error, RbiError):
        return str(error)
    return "".join(traceback.format_exception(error)).strip()


def did_you_mean(word: str, names: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest names; empty if none is near."""
    by_lower = {name.lower(): name for name in names}
    nearest = [by_lower[name] for name in difflib.get_close_matches(word.lower(), by_lower)]
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""
