"""The commands that supply experience to a learner that another command runs."""

import dataclasses
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from rbi.cli.detaching import detach_if_asked, report_ready
from rbi.cli.options import BaseDir, Detach, Ray, RunDir, RunOptions, option, with_options
from rbi.errors import ExitCode
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory

Names = Annotated[
    list[str],
    typer.Argument(
        help="The run, as learner.sh names it or by its path or name.",
        metavar="ALGORITHM IDENTIFIER GAME [EXPERIMENT] | RUN",
    ),
]
Patience = Annotated[
    float,
    option(
        help="How long to wait for a learner to start or resume. [default: 600]",
        metavar="SECONDS",
        min=0,
    ),
]

_log = logging.getLogger(__name__)


@with_options
def actors(
    names: Names,
    options: RunOptions,
    run_dir: RunDir = None,
    n_evaluators: Annotated[
        int | None,
        option(
            help="The number of evaluator processes. [default: eval.workers]",
            metavar="N",
            min=0,
            max=4096,
        ),
    ] = None,
    actor_index: Annotated[
        int,
        option(
            help="The first actor slot to try; the slot sets the epsilons. [default: 0]",
            metavar="N",
            min=0,
            max=2**20,
        ),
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
    worker_options = WorkerOptions.from_overrides(overrides, n_evaluators, actor_index, patience)
    if ray is not None:
        worker_options = dataclasses.replace(worker_options, cluster=find_cluster(ray, overrides))
    if options.max_minutes is not None or options.serial or options.store_dir:
        _log.warning("--max-minutes, --serial and --store-dir have no effect on actors.")
    detach_if_asked(options.detach, options.invocation, options.base_dir)
    report_ready()
    if not run_workers(find_live, wanted, worker_options):
        raise typer.Exit(ExitCode.STOPPED)


def _bounded_option(text: str, metavar: str, minimum: float, maximum: float) -> object:
    return option(help=text, metavar=metavar, min=minimum, max=maximum, callback=_not_nan)


def _not_nan(value: float) -> float:
    if math.isnan(value):
        raise typer.BadParameter("Give a number.")
    return value


def serve(
    context: typer.Context,
    names: Names,
    host: Annotated[
        str, option(help="The address to listen on. [default: 127.0.0.1]", metavar="ADDRESS")
    ] = "127.0.0.1",
    port: Annotated[
        int,
        _bounded_option(
            "The port to listen on; 0 takes a free one. [default: 7420]", "N", 0, 65535
        ),
    ] = 7420,
    token_file: Annotated[
        Path | None,
        option(
            help="A file with the token that clients must present. [default: $RBI_TOKEN, or "
            "else this user's own token]",
            metavar="FILE",
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None,
        option(help="A PEM certificate, to encrypt the connections with TLS.", metavar="FILE"),
    ] = None,
    tls_key: Annotated[
        Path | None, option(help="The private key of --tls-cert.", metavar="FILE")
    ] = None,
    max_message_mb: Annotated[
        float,
        _bounded_option("The size limit of one call, in megabytes. [default: 4]", "N", 0.001, 2047),
    ] = 4,
    max_rate: Annotated[
        float,
        _bounded_option(
            "The limit on calls a second, over all clients. [default: 10000]", "N", 0.001, 1e9
        ),
    ] = 10_000,
    max_clients: Annotated[
        int, _bounded_option("The limit on clients at one time. [default: 1024]", "N", 1, 2**20)
    ] = 1024,
    silence: Annotated[
        float,
        _bounded_option(
            "Disconnect a client that is silent for this long. [default: 60]", "SECONDS", 0.1, 1e9
        ),
    ] = 60,
    patience: Patience = 600,
    run_dir: RunDir = None,
    base_dir: BaseDir = None,
    detach: Detach = False,
) -> None:
    """Serve actions to thin clients (rbi.Client), whose experience a run trains on.

    It serves until the run has finished. EXPERIMENT is a number, last (also -1), or new for
    whichever learner is live.
    """
    from rbi.remote.wire import require_grpc

    require_grpc()
    find_live, wanted = _named_run(names, base_dir, run_dir)
    detach_if_asked(detach, context.obj, base_dir)
    from rbi.remote import server

    server_options = server.ServerOptions(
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
    if not server.serve(find_live, wanted, server_options, patience, report_ready):
        raise typer.Exit(ExitCode.STOPPED)


def _named_run(
    names: list[str], base_dir: Path | None, run_dir: Path | None
) -> tuple[Callable[[], RunDirectory | None], str]:
    """Return a function that finds the run once it is live, and the run's name for messages."""
    if len(names) == 1:
        run = Catalogue(base_dir).find(names[0])
        return (lambda: run if run.is_live else None), str(run.path)
    if len(names) not in (3, 4):
        raise typer.BadParameter("Give ALGORITHM IDENTIFIER GAME EXPERIMENT, or one RUN.")
    from rbi.runtime.launch.run_selector import RunSelector

    algorithm, identifier, game, experiment, *_ = *names, "new"
    selector = RunSelector(algorithm, identifier, game, experiment, base_dir, run_dir)
    return selector.find_live, str(selector)
