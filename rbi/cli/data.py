"""The commands that make data sets."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rbi.cli.options import AllowImport, BaseDir, option
from rbi.config.overrides import Override, parse_assignment
from rbi.errors import RbiError, StoppedError
from rbi.runtime.system.signals import StopRequest
from rbi.text import aligned, as_score

if TYPE_CHECKING:
    from rbi.runs.data_set_writer import DataSetWriter

Out = Annotated[
    Path, option("--out", "-o", help="A new or empty folder for the data set.", metavar="DATA")
]
EnvKeys = Annotated[
    list[str] | None,
    option(
        "--set",
        help="Change an environment setting, such as env.sticky_actions=0.25. May be repeated.",
        metavar="KEY=VALUE",
    ),
]


def record(
    runs: Annotated[
        list[str], typer.Argument(help="The agents to record: runs, or files from `rbi export`.")
    ],
    episodes: Annotated[
        int, option(help="The number of episodes, over all agents.", metavar="N", min=1, max=10**8)
    ],
    out: Out,
    checkpoint: Annotated[
        list[str] | None,
        option(
            help="The weights to use: last, best, the step of a snapshot, or all snapshots. "
            "May be repeated. [default: last]",
            metavar="WHICH",
        ),
    ] = None,
    seed: Annotated[
        int, option(help="The seed of the episodes. [default: 0]", metavar="N", min=0)
    ] = 0,
    no_repeats: Annotated[
        bool,
        option(
            "--no-repeats",
            help="Never hold a random action for several steps, so that each step gives every "
            "action a chance, as `rbi estimate` needs.",
        ),
    ] = False,
    settings: EnvKeys = None,
    base_dir: BaseDir = None,
    allow_import: AllowImport = False,
) -> None:
    """Save episodes as a data set. Each checkpoint of each run contributes an equal share."""
    overrides = _overrides(settings, "exploration.", "rbi.")
    with StopRequest() as stop:
        from rbi.runtime.launch.saved_agent import SavedAgent
        from rbi.tools import record as recording

        sources = [
            agent.permitted()
            for run in runs
            for which in checkpoint or ["last"]
            for agent in SavedAgent.find_all(run, base_dir, which, allow_import)
        ]
        asked = sources, episodes, out, seed, overrides
        _report(recording.record(*asked, lambda: stop.reason, repeats=not no_repeats))
    if stop.reason:
        raise StoppedError(f"Stopped by {stop.reason}. The same command goes on from here.")


def import_logs(
    file: Annotated[
        Path, typer.Argument(help="A .csv, .tsv, .parquet or .npz file with a row for each step.")
    ],
    out: Out,
    column: Annotated[
        list[str] | None,
        option(
            help="Say what a column is, such as action=move or observation=x,y,speed. The roles "
            "are observation, next_observation, action, reward, terminated, truncated, done, "
            "first, environment, episode, step, probability and log_probability. With no name, "
            "no column has the role. May be repeated. [default: by the usual names]",
            metavar="ROLE=NAMES",
        ),
    ] = None,
    game: Annotated[
        str | None,
        option(
            help="The environment that gives the spaces, and is evaluated on. "
            "[default: none, and the spaces are inferred]",
            metavar="NAME",
        ),
    ] = None,
    settings: EnvKeys = None,
) -> None:
    """Copy your own logged transitions into a data set that `rbi offline` reads."""
    overrides = _overrides(settings)
    from rbi.tools.importing import logs

    _report(logs.import_logs(file, out, column or (), game, overrides, show=print))


def import_minari(
    source: Annotated[
        str, typer.Argument(help="The id of a downloaded Minari data set, or its folder.")
    ],
    out: Out,
    game: Annotated[
        str | None,
        option(
            help="The environment to evaluate on. [default: the data set's own]", metavar="NAME"
        ),
    ] = None,
    settings: EnvKeys = None,
    allow_import: AllowImport = False,
) -> None:
    """Copy a Minari data set into one that `rbi offline` reads."""
    overrides = _overrides(settings)
    from rbi.tools.importing import minari_sets

    _report(minari_sets.import_minari(source, out, game, overrides, allow_import))


def _overrides(assignments: Sequence[str] | None, *other_prefixes: str) -> list[Override]:
    """Parse --set, and refuse keys that start with neither `env.` nor one of `other_prefixes`."""
    overrides, prefixes = list(map(parse_assignment, assignments or ())), ("env.", *other_prefixes)
    for key, _, origin, _ in overrides:
        if not key.startswith(prefixes) or key == "env.stack":
            allowed = ", ".join(f"{prefix}*" for prefix in prefixes)
            raise RbiError(
                f"{origin} has no bearing on the episodes. Only {allowed} can be set here, and "
                "not env.stack."
            )
    return overrides


def _report(writer: "DataSetWriter") -> None:
    """Print the episodes, steps and mean score of each source, and the data set's path."""
    if not (entries := writer.contents.episodes):
        print("There is no episode, so nothing was written.")
        return
    rows = [["Source", "Episodes", "Steps", "Mean score"]]
    parts = [
        (name, [one for one in entries if one.source == number])
        for number, name in enumerate(writer.contents.sources)
    ]
    if len(parts) > 1:
        parts.append(("All", entries))
    for name, episodes in parts:
        score = as_score(statistics.mean(one.score for one in episodes)) if episodes else ""
        rows.append([name, f"{len(episodes):,}", f"{sum(one.length for one in episodes):,}", score])
    print(aligned(rows, left=1), writer.path, sep="\n")
