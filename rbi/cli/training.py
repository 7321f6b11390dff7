"""The commands that start a learner, and those that show its algorithms and configs."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rbi.cli.detaching import detach_if_asked, report_ready
from rbi.cli.options import (
    Algorithm,
    ConfigOptions,
    Game,
    Identifier,
    Ray,
    Run,
    RunDir,
    RunOptions,
    option,
    with_options,
)
from rbi.config.overrides import Override
from rbi.errors import ExitCode, RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory
from rbi.runtime.system.signals import StopRequest
from rbi.text import aligned

if TYPE_CHECKING:
    from rbi.algorithms.common.spec import AlgorithmSpec
    from rbi.runtime.launch.run_selector import RunSelector

Experiment = Annotated[
    str, typer.Argument(help="new, the number of an experiment to resume, or last (also -1).")
]
FromBest = Annotated[
    bool,
    option(
        "--from-best", help="Continue from the weights of the best evaluation, not the last ones."
    ),
]
InitFrom = Annotated[
    str | None,
    option(help="Start a new run from the weights of this run or exported file.", metavar="RUN"),
]


@with_options
def train(
    algorithm: Algorithm,
    identifier: Identifier,
    game: Game,
    options: RunOptions,
    run_dir: RunDir = None,
    init_from: InitFrom = None,
    ray: Ray = None,
) -> None:
    """Train a new experiment, with a learner and its actors."""
    find_run = partial(_selector, algorithm, identifier, game, "new", options, run_dir)
    _launch(find_run, options, "own", init_from=init_from, ray=ray)


@with_options
def offline(
    identifier: Identifier,
    data: Annotated[
        Path,
        typer.Argument(help="A data set from `rbi record`, `rbi import` or `rbi import-minari`."),
    ],
    options: RunOptions,
    run_dir: RunDir = None,
    init_from: InitFrom = None,
) -> None:
    """Fit a policy and its Q-values to a data set, for `rbi eval --improvement`."""

    def find_run() -> "RunSelector":
        from rbi.algorithms.registry import OFFLINE
        from rbi.runs.data_sets import DataSet

        game = DataSet(data).permitted(options.allow_import).game_id
        return _selector(OFFLINE, identifier, game, "new", options, run_dir)

    given = [Override("data.path", str(data), "DATA")]
    _launch(find_run, options, "own", init_from=init_from, extra_overrides=given)


@with_options
def resume(run: Run, options: RunOptions, from_best: FromBest = False, ray: Ray = None) -> None:
    """Resume a run from its last checkpoint. A higher --steps extends a finished run."""
    _launch(partial(Catalogue(options.base_dir).find, run), options, "own", from_best, ray=ray)


@with_options
def learner(
    algorithm: Algorithm,
    identifier: Identifier,
    game: Game,
    options: RunOptions,
    experiment: Experiment = "new",
    run_dir: RunDir = None,
    from_best: FromBest = False,
    init_from: InitFrom = None,
) -> None:
    """Run only the learner, as learner.sh does. Its actors come from `rbi actors`."""
    find_run = partial(_selector, algorithm, identifier, game, experiment, options, run_dir)
    _launch(find_run, options, "outside", from_best, init_from)


@with_options
def config(algorithm: Algorithm, game: Game, options: ConfigOptions) -> None:
    """Print the resolved config, as commented TOML that --config reads."""
    from rbi.config.render import to_toml
    from rbi.envs.games import find_game
    from rbi.runtime.launch.setup import default_config

    print(to_toml(default_config(algorithm, find_game(game), options.overrides())), end="")


def algorithms() -> None:
    """List the algorithms, with the action spaces that they support and their presets."""
    from rbi.algorithms.registry import ALL_NAMES, find_algorithm

    rows = [["Name", "Actions", "Presets"]]
    for name in ALL_NAMES:
        spec = find_algorithm(name)
        rows.append([name, _action_spaces(spec), ", ".join(spec.presets)])
    header, *lines = aligned(rows, left=3).splitlines()
    print(header)
    for name, line in zip(ALL_NAMES, lines, strict=True):
        print(f"{line}\n    {find_algorithm(name).summary}")
    print(
        "\nMultiDiscrete includes MultiBinary, a Box of integers, and a Tuple or Dict of discrete "
        "parts.\nIts limit is on the product of the parts. Box includes a Tuple or Dict of them."
        "\nMixed is a Tuple or Dict with both discrete and continuous parts."
    )


def _action_spaces(spec: "AlgorithmSpec") -> str:
    """List the kinds of action space that an algorithm supports, with their limits."""
    limit = spec.max_joint_actions
    notes = {
        "MultiDiscrete": f" (up to {limit:,})" if limit else "",
        "Box": " (bounded)" if spec.needs_bounds else "",
    }
    return ", ".join(kind + notes.get(kind, "") for kind in spec.action_kinds)


def _selector(
    algorithm: str,
    identifier: str,
    game: str,
    experiment: str,
    options: RunOptions,
    run_dir: Path | None,
) -> "RunSelector":
    from rbi.runtime.launch.run_selector import RunSelector

    return RunSelector(algorithm, identifier, game, experiment, options.base_dir, run_dir)


def _launch(
    find_run: "Callable[[], RunSelector | RunDirectory]",
    options: RunOptions,
    workers: Literal["own", "outside"],
    from_best: bool = False,
    init_from: str | None = None,
    extra_overrides: Sequence[Override] = (),
    ray: str | None = None,
) -> None:
    """Train the run that `find_run` names, and exit with STOPPED unless it finishes."""
    overrides, cluster = [*options.overrides(), *extra_overrides], None
    if ray is not None:
        if options.serial:
            raise RbiError("--serial runs the actors in this process. Leave out --serial or --ray.")
        from rbi.remote.cluster import find_cluster

        cluster = find_cluster(ray, overrides)
        # If this were stored, a resume without --ray would start them all on this machine.
        overrides = [one for one in overrides if one.key != "actors.count"]
    detach_if_asked(options.detach, options.invocation, options.base_dir)
    with StopRequest() as stop:  # Entered first, so that a signal during the imports is handled.
        run = find_run()
        from rbi.api import run_learner
        from rbi.runtime.launch.request import LaunchOptions

        launch_options = LaunchOptions(
            run=run,
            overrides=overrides,
            workers="serial" if options.serial else workers,
            cluster=cluster,
            store_dir=options.store_dir,
            max_minutes=options.max_minutes,
            from_best=from_best,
            init_from=init_from,
            base_dir=options.base_dir,
            allow_import=options.allow_import,
            on_status=lambda _: report_ready(),
        )
        finished = run_learner(launch_options, stop).record().state == "finished"
    if not finished:
        raise typer.Exit(ExitCode.STOPPED)
