"""The commands that show the state of runs, and the one that stops a run."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from rbi.analysis.listing import describe_runs
from rbi.cli.options import BaseDir, Run, option
from rbi.errors import FailedError
from rbi.runs.catalogue import Catalogue
from rbi.text import aligned, as_score

AsJson = Annotated[bool, option("--json", help="Print the runs as a JSON list, for programs.")]

_STOP_SECONDS = 60
_ADVICE = {
    "learner": "the learner. More actors would only wait.",
    "actors": "the actors. Add some (`rbi actors`, or thin clients) if cores are free.",
    "evaluation": "evaluation. Raise eval.every or eval.workers, or lower eval.episodes or "
    "eval.max_frames.",
}
"""The end of the sentence "The bottleneck is ...", for each bottleneck."""


def list_runs(base_dir: BaseDir = None, as_json: AsJson = False) -> None:
    """List the runs of the base directory, with their state, steps and scores."""
    catalogue = Catalogue(base_dir)
    runs = describe_runs(catalogue.runs())
    if as_json:
        print(json.dumps(runs, indent=1))
    else:
        print(_table(runs) if runs else f"There is no run in {catalogue.results}.")


def status(
    run: Annotated[
        str | None,
        typer.Argument(
            help="A run's path, or a unique part of its name. [default: every live run]"
        ),
    ] = None,
    base_dir: BaseDir = None,
    as_json: AsJson = False,
) -> None:
    """Show a live run's processes with their speeds, and its bottleneck."""
    catalogue = Catalogue(base_dir)
    found = [catalogue.find(run)] if run else [one for one in catalogue.runs() if one.is_live]
    runs = describe_runs(found)
    if as_json:
        print(json.dumps(runs, indent=1))
    else:
        print("\n\n".join(map(_details, runs)) or f"No run in {catalogue.results} is live.")


def stop(run: Run, base_dir: BaseDir = None) -> None:
    """Ask a live run to save and stop, and wait until it has."""
    found = Catalogue(base_dir).find(run)
    deadline = time.monotonic() + _STOP_SECONDS
    while found.is_live:
        if time.monotonic() > deadline:
            raise FailedError(
                f"{found.path} has not stopped in {_STOP_SECONDS} s. It will, if it is only busy; "
                "`rbi status` gives its process id."
            )
        found.ask_to_stop()  # Repeated, since a learner that is starting clears old requests.
        time.sleep(0.2)
    with suppress(OSError):
        found.take_stop_request()
    print(_table(describe_runs([found])))


def _table(runs: Sequence[dict[str, Any]]) -> str:
    """Format runs, as `describe_runs` gives them, with a row for each."""
    rows = [["Run", "State", "Steps", "Score", "Best"]]
    for run in runs:
        scores = ("" if run[key] is None else as_score(run[key]) for key in ("score", "best_score"))
        rows.append([Path(run["path"]).name, run["state"], f"{run['steps']:,}", *scores])
    return aligned(rows, left=2)


def _details(run: dict[str, Any]) -> str:
    """Format one run with its error or, if it is live, its processes and bottleneck."""
    lines = [_table([run])]
    if run["error"]:
        lines.append(run["error"])
    if "processes" in run:
        rows = [["Process", "Id", "Steps/s", "Updates/s"]]
        for one in run["processes"]:
            speeds = _number(one["steps_per_second"], 0), _number(one["updates_per_second"], 1)
            name = one["role"] if one["role"] == "learner" else f"{one['role']} {one['number']}"
            rows.append([name, str(one["pid"]), *speeds])
        left = run["seconds_left"]
        time_left = "" if left is None else f", {timedelta(seconds=round(min(left, 1e12)))} left"
        lines += [
            "",
            aligned(rows, left=1),
            "",
            f"{run['phase'].capitalize()}{time_left}. The learner waits "
            f"{run['learner_waiting']:.0%} of its time.",
            *([f"The evaluation has {run['evaluation']}."] if run["evaluation"] else []),
            f"The bottleneck is {_ADVICE[run['bottleneck']]}",
        ]
    elif run["state"] == "running":
        lines.append(f"It is starting, or its processes can be seen only on {run['host']}.")
    return "\n".join(lines)


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:,.{digits}f}"
