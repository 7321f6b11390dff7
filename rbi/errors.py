"""Errors that are shown to the user as a message, without a traceback."""

import difflib
import enum
import traceback
from collections.abc import Iterable
from contextvars import ContextVar


class ExitCode(enum.IntEnum):
    """The exit codes of the `rbi` command."""

    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2
    STOPPED = 3


class RbiError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class FailedError(RbiError):
    """A run or a worker had started, and then could not continue."""


class LeaseLostError(FailedError):
    """A run was deleted or taken over, so that its learner may write nothing more."""


class StoppedError(RbiError):
    """A signal stopped the command before there was a run to save."""


class RunFinished(RbiError):
    """The run that a thin client collects experience for has finished."""


class DamagedError(RbiError):
    """Stored or received bytes are truncated, altered or not of the expected format."""


class MisfitError(RbiError):
    """A checkpoint does not fit the networks that the code and the environment now give."""


class NoRoomError(RbiError):
    """A file system is full, or a quota is used up."""


def explain(error: BaseException) -> str:
    """Return the message of an RbiError, or the traceback of any other error.

    Another error may come from the user's code, so the user needs to see where it was raised.
    """
    if isinstance(error, RbiError):
        return str(error)
    return "".join(traceback.format_exception(error)).strip()


in_command: ContextVar[bool] = ContextVar("in_command", default=False)
"""Whether the user is at the command line, and not in Python."""


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message. Torch's often go on with pages of advice."""
    return str(error).strip().partition("\n")[0]


def option(name: str) -> str:
    """Return what the user calls an option: `--base-dir` in a command, and `base_dir` in Python."""
    return f"--{name.replace('_', '-')}" if in_command.get() else f"`{name}`"


def empty_argument(name: str) -> RbiError:
    """Return the error for an empty name or path, which would match any run or mean `.`."""
    return RbiError(f"{name} is empty, as an unset shell variable would be. Give it a value.")


def did_you_mean(word: str, names: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the nearest names; or else ""."""
    by_lower = {name.lower(): name for name in names}
    nearest = [by_lower[name] for name in difflib.get_close_matches(word.lower(), by_lower)]
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""
