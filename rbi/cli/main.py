"""The entry point of the `rbi` command: its table of subcommands, and its exit codes."""

import itertools
import logging
import re
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

import typer

from rbi.cli import (
    attaching,
    checking,
    data,
    estimating,
    legacy,
    plotting,
    results,
    sweeping,
    training,
    watching,
)
from rbi.cli.options import Invocation
from rbi.errors import ExitCode, FailedError, RbiError, StoppedError, empty_argument, in_command
from rbi.runs.provenance import git_commit, package_versions
from rbi.runtime.system.log_handlers import messages_on_terminal, say
from rbi.runtime.system.orphans import end_orphans, marking_children
from rbi.runtime.system.process import exit_with_parent
from rbi.store.location import stores_root


@contextmanager
def _marking_simulators() -> Iterator[None]:
    """Mark the processes that environments start, so that they can be ended after a kill."""
    with ExitStack() as stack:
        with suppress(RbiError):  # These commands have no store, so they need no place for one.
            end_orphans(root := stores_root(None))
            stack.enter_context(marking_children(root))
        yield


def _print_versions(is_asked: bool) -> None:
    if is_asked:
        versions = package_versions() | {"commit": git_commit()}
        print(*(f"{name} {value}" for name, value in versions.items() if value), sep="\n")
        raise typer.Exit


def _before_commands(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            help="Print the versions of rbi and of the packages that affect results.",
            callback=_print_versions,
        ),
    ] = False,
) -> None:
    """Declare the options that need no command."""


app = typer.Typer(
    callback=_before_commands,
    help="Reinforcement learning with one learner and many actors.",
    epilog="Exit codes: 0 finished, 1 failed, 2 bad input, 3 stopped and saved.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(training.train)
app.command()(training.resume)
app.command()(training.learner)
app.command()(attaching.actors)
app.command()(attaching.serve)
app.command()(sweeping.sweep)
app.command()(training.config)
app.command()(training.algorithms)
app.command()(_marking_simulators()(checking.check_env))
app.command("list")(watching.list_runs)
app.command()(watching.status)
app.command()(watching.stop)
app.command()(plotting.plot)
app.command()(plotting.report)
app.command("eval")(_marking_simulators()(results.evaluate))
app.command()(_marking_simulators()(results.play))
app.command()(results.export)
app.command()(_marking_simulators()(data.record))
app.command("import")(data.import_logs)
app.command()(data.import_minari)
app.command()(training.offline)
app.command()(estimating.estimate)
app.command()(results.postprocess)
app.command()(results.clean)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, by default this process's, and exit with its `ExitCode`.

    An RbiError is printed as a message. With --debug its traceback is printed too.
    """
    if arguments is None:
        # A simulator's package may set up the root logger, which would repeat each message.
        logging.getLogger("rbi").propagate = False
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    debug = "--debug" in arguments
    exit_with_parent(signal.SIGTERM)  # A sweep's runs save and exit if it dies.
    token = in_command.set(True)
    try:
        with messages_on_terminal():
            translated, overrides = legacy.translate([one for one in arguments if one != "--debug"])
            _require_no_empty(translated)
            app(translated, prog_name="rbi", obj=Invocation(arguments, overrides))
    except StoppedError as error:
        print(error)
        sys.exit(ExitCode.STOPPED)
    except RbiError as error:
        if debug:
            traceback.print_exc()
        say(f"Error: {error}", to_errors=True)
        sys.exit(ExitCode.FAILED if isinstance(error, FailedError) else ExitCode.BAD_INPUT)
    finally:
        in_command.reset(token)


def _require_no_empty(arguments: Sequence[str]) -> None:
    """Refuse an empty argument or value, which would name any run or the working directory."""
    for before, argument in itertools.pairwise(["rbi", *arguments]):
        if not argument.strip():
            raise empty_argument(f"The argument after {before!r}")
        if re.fullmatch(r"--[\w-]+=\s*", argument):
            raise empty_argument(argument.partition("=")[0])
