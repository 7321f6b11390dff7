"""Commands that bring experience to the learner of another command."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from rbi.cli.detaching import detach_if_asked, report_ready
from rbi.cli.options import BaseDir, Detach, Ray, RunDir, RunOptions, option, with_options
from rbi.errors import ExitCode
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory

Names = Annotated[list[str], typer.Argument(metavar="ALGORITHM IDENTIFIER GAME [EXPERIMENT] | RUN")]
Patience = Annotated[
    float, option(help="How long to wait for a learner. [default: 600]", metavar="SECONDS", min=0)
]

_log = logging.getLogger(__name__)


@with_options
def actors(
    names: Names,
    options: RunOptions,
    run_dir: RunDir = None,
    n_evaluators: Annotated[
        int | None, option(help="Evaluation players.", metavar="N", min=0, max=4096)
    ] = None,
    actor_index: Annotated[
        int, option(help="The first place on the ladder to try.", metavar="N", min=0, max=2**20)
    ] = 0,
    patience: Patience = 600,
    ray: Ray = None,
) -> None:
    """Add actors to a run, as actors.sh does. They take their config from the learner.

    EXPERIMENT is a number, last (also -1), or new for whichever learner is live.
    """
    from rbi.remote.cluster import find_cluster
    from rbi.runtime.launch.attach import WorkerOptions, run_workers

    find_live, wanted = _named_run(names, options.base_dir, run_dir)
    overrides = options.overrides()
    hiring = WorkerOptions.from_overrides(overrides, n_evaluators, actor_index, patience)
    if ray is not None:
        hiring = dataclasses.replace(hiring, cluster=find_cluster(ray, overrides))
    if options.max_minutes is not None or options.serial or options.store_dir:
        _log.warning("--max-minutes, --serial and --store-dir are for the learner to say.")
    detach_if_asked(options.detach, options.invocation, options.base_dir)
    report_ready()
    if not run_workers(find_live, wanted, hiring):
        raise typer.Exit(ExitCode.STOPPED)


def _limit(text: str, metavar: str, least: float, most: float) -> object:
    return option(help=text, metavar=metavar, min=least, max=most, callback=_not_nan)


def _not_nan(value: float) -> float:
    if value != value:
        raise typer.BadParameter("Give a number.")
    return value


def serve(
    context: typer.Context,
    names: Names,
    host: Annotated[str, option(help="[default: 127.0.0.1]", metavar="ADDRESS")] = "127.0.0.1",
    port: Annotated[int, _limit("0 takes a free one. [default: 7420]", "N", 0, 65535)] = 7420,
    token_file: Annotated[
        Path | None, option(help="[default: $RBI_TOKEN, or else your own]", metavar="FILE")
    ] = None,
    tls_cert: Annotated[Path | None, option(help="A PEM certificate.", metavar="FILE")] = None,
    tls_key: Annotated[Path | None, option(help="Its key.", metavar="FILE")] = None,
    max_message_mb: Annotated[float, _limit("Of one call. [default: 4]", "N", 0.001, 2047)] = 4,
    max_rate: Annotated[
        float, _limit("Calls a second, of all clients. [default: 10000]", "N", 0.001, 1e9)
    ] = 10_000,
    max_clients: Annotated[int, _limit("[default: 1024]", "N", 1, 2**20)] = 1024,
    silence: Annotated[
        float,
        _limit("A client that is silent so long is cut off. [default: 60]", "SECONDS", 0.1, 1e9),
    ] = 60,
    patience: Patience = 600,
    run_dir: RunDir = None,
    base_dir: BaseDir = None,
    detach: Detach = False,
) -> None:
    """Let thin clients (rbi.Client) play for a run, until it has finished.

    EXPERIMENT is a number, last (also -1), or new for whichever learner is live.
    """
    from rbi.remote.wire import require_grpc

    require_grpc()
    find_live, wanted = _named_run(names, base_dir, run_dir)
    detach_if_asked(detach, context.obj, base_dir)
    from rbi.remote import server

    door = server.ServerOptions(
        host=host,
        port=port,
        token_file=token_file,
        tls_cert=tls_cert,
        tls_key=tls_key,
        max_message_mb=max_message_mb,
        max_rate=max_rate,
        max_clients=max_clients,
        silence=silence,
    )
    if not server.serve(find_live, wanted, door, patience, report_ready):
        raise typer.Exit(ExitCode.STOPPED)


def _named_run(
    names: list[str], base_dir: Path | None, run_dir: Path | None
) -> tuple[Callable[[], RunDirectory | None], str]:
    """What finds the run once it is live, and what to call it until then."""
    if len(names) == 1:
        run = Catalogue(base_dir).find(names[0])
        return (lambda: run if run.is_live else None), str(run.path)
    if len(names) not in (3, 4):
        raise typer.BadParameter("Give ALGORITHM IDENTIFIER GAME EXPERIMENT, or one RUN.")
    from rbi.runtime.launch.run_selector import RunSelector

    algorithm, identifier, game, experiment, *_ = *names, "new"
    target = RunSelector(algorithm, identifier, game, experiment, base_dir, run_dir)
    return target.find_live, str(target)
