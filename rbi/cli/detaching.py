"""--detach, which leaves a command running in the background after logout."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import typer

from rbi.cli.options import Invocation
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runtime.system.process import python_command, python_environment

_READY = "RBI_DETACHED_READY"
"""The environment variable that gives a detached command the pipe for `report_ready`."""


def detach_if_asked(is_asked: bool, invocation: Invocation, base_dir: Path | None) -> None:
    """If `is_asked`, start this command again in the background, and exit this process."""
    if is_asked:
        raise typer.Exit(detach(invocation.arguments, Catalogue(base_dir).logs))


def detach(arguments: Sequence[str], logs: Path) -> int:
    """Run the command again in a session of its own, and return the code to exit with.

    This waits until the command is under way or has ended, so that a mistake in it is still shown
    here, with its exit code.
    """
    try:
        logs.mkdir(parents=True, exist_ok=True)
        output, name = tempfile.mkstemp(".out", "detached-", logs)
    except OSError as error:
        raise RbiError(
            f"{logs} can't be written to: {error.strerror}. Choose another --base-dir."
        ) from error
    read_end, write_end = os.pipe()
    child = subprocess.Popen(
        [*python_command("rbi"), *(one for one in arguments if one != "--detach")],
        env=python_environment() | {_READY: str(write_end)},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[write_end],
        start_new_session=True,
    )
    os.close(write_end)
    os.close(output)
    with os.fdopen(read_end, "rb") as pipe:
        is_ready = pipe.read(1)  # Empty if the child has exited without reporting.
        code = 0 if is_ready else child.wait()
    print(Path(name).read_text(errors="replace"), end="", file=sys.stderr if code else sys.stdout)
    if child.poll() is None:
        print(f"Detached as process {child.pid}. Its further output goes to {name}")
    else:
        Path(name).unlink()
    return code


def report_ready() -> None:
    """Tell the command that detached this one, if there is one, that it may return."""
    if descriptor := os.environ.pop(_READY, None):
        with suppress(OSError):
            os.write(int(descriptor), b"1")
            os.close(int(descriptor))
