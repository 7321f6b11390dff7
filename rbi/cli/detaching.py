"""Leaving a command running after logout."""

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


def detach_if_asked(is_asked: bool, invocation: Invocation, base_dir: Path | None) -> None:
    if is_asked:
        raise typer.Exit(detach(invocation.arguments, Catalogue(base_dir).logs))


def detach(arguments: Sequence[str], logs: Path) -> int:
    """Run the command anew in a session of its own, and wait until it is under way or has ended.

    So a mistake is still shown here, with its exit code.
    """
    try:
        logs.mkdir(parents=True, exist_ok=True)
        output, name = tempfile.mkstemp(".out", "detached-", logs)
    except OSError as error:
        raise RbiError(
            f"{logs} can't be written to: {error.strerror}. Choose another --base-dir."
        ) from error
    listen, ready = os.pipe()
    child = subprocess.Popen(
        [*python_command("rbi"), *(one for one in arguments if one != "--detach")],
        env=python_environment() | {_READY: str(ready)},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[ready],
        start_new_session=True,
    )
    os.close(ready)
    os.close(output)
    with os.fdopen(listen, "rb") as pipe:
        code = 0 if pipe.read(1) else child.wait()
    print(Path(name).read_text(errors="replace"), end="", file=sys.stderr if code else sys.stdout)
    if child.poll() is None:
        print(f"Detached as process {child.pid}. Its further output goes to {name}")
    else:
        Path(name).unlink()
    return code


def report_ready() -> None:
    """Let the command that detached this one return, if there is one."""
    if descriptor := os.environ.pop(_READY, None):
        with suppress(OSError):
            os.write(int(descriptor), b"1")
            os.close(int(descriptor))
