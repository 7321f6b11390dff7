"""Commands that make data sets."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rbi.cli.options import AllowImport, BaseDir, option
from rbi.config.overrides import Override, parse_assignment
from rbi.errors import RbiError, StoppedError
from rbi.runtime.system.signals import StopRequest
from rbi.text import aligned

if TYPE_CHECKING:
    from rbi.runs.data_sets import DataSetWriter

Out = Annotated[Path, option("--out", "-o", help="A new folder.", metavar="DATA")]
EnvKeys = Annotated[
    list[str] | None, option("--set", help="Such as env.sticky_actions=0.25.", metavar="KEY=VALUE")
]


def record(
    runs: Annotated[list[str], typer.Argument(help="Runs, or files from `rbi export`.")],
    episodes: Annotated[int, option(help="Over all sources.", metavar="N", min=1, max=10**8)],
    out: Out,
    checkpoint: Annotated[
        list[str] | None,
        option(help="last, best, a step, or all. May repeat. [default: last]", metavar="WHICH"),
    ] = None,
    seed: Annotated[int, option(help="[default: 0]", metavar="N", min=0)] = 0,
    settings: EnvKeys = None,
    base_dir: BaseDir = None,
    allow_import: AllowImport = False,
) -> None:
    """Save episodes as a data set. Each checkpoint of each run plays an equal share."""
    overrides = _overrides(settings, "exploration.", "rbi.")
    with StopRequest() as stop:
        from rbi.runtime.launch.saved_agent import SavedAgent
        from rbi.tools import record as recording

        sources = [
            stored.permitted()
            for run in runs
            for which in checkpoint or ["last"]
            for stored in SavedAgent.find_all(run, base_dir, which, allow_import)
        ]
        _report(recording.record(sources, episodes, out, seed, overrides, lambda: stop.reason))
    if stop.reason:
        raise StoppedError(f"Stopped by {stop.reason}.")


def import_minari(
    source: Annotated[str, typer.Argument(help="The id of a downloaded data set, or its folder.")],
    out: Out,
    game: Annotated[
        str | None, option(help="Where to evaluate. [default: its own environment]", metavar="NAME")
    ] = None,
    settings: EnvKeys = None,
    allow_import: AllowImport = False,
) -> None:
    """Copy a Minari data set into one that `rbi offline` reads."""
    overrides = _overrides(settings)
    from rbi.tools import minari_import

    _report(minari_import.import_minari(source, out, game, overrides, allow_import))


def _overrides(assignments: Sequence[str] | None, *more: str) -> list[Override]:
    overrides, groups = list(map(parse_assignment, assignments or ())), ("env.", *more)
    for key, _, origin, _ in overrides:
        if not key.startswith(groups) or key == "env.stack":
            allowed = ", ".join(f"{group}*" for group in groups)
            raise RbiError(f"{origin} has no bearing on the episodes. Set {allowed} but env.stack.")
    return overrides


def _report(writer: "DataSetWriter") -> None:
    if not (entries := writer.contents.episodes):
        print("There is no episode, so nothing was written.")
        return
    rows = [["Source", "Episodes", "Steps", "Mean score"]]
    parts = [
        (name, [one for one in entries if one.source == number])
        for number, name in enumerate(writer.contents.sources)
    ]
    for name, own in [*parts, ("All", entries)] if len(parts) > 1 else parts:
        score = f"{statistics.mean(one.score for one in own):,.1f}" if own else ""
        rows.append([name, f"{len(own):,}", f"{sum(one.length for one in own):,}", score])
    print(aligned(rows, left=1), writer.path, sep="\n")
