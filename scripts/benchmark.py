"""Measure rbi's speed against its own limits and against its peers. Use an idle machine.

Usage: python scripts/benchmark.py [MEASURE ...] [--rounds 3] [--peers DIR] [--json]
"""

import argparse
import functools
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import (
    breakdown,
    checks,
    clients,
    cluster,
    intake,
    learning,
    parts,
    runs,
    small_parts,
    solving,
    vector,
)
from benchmarks.figures import HEADER, Figure
from benchmarks.peers import Peers
from rbi.runs.provenance import git_commit, package_versions
from rbi.runtime.system.devices import CPU, has_bfloat16, keep_freed_memory, processor
from rbi.runtime.system.resources import usable_cores


def imports(_rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Count the torch modules that the quick commands import. There should be none."""
    for command in ("--help", "list"):
        arguments = [sys.executable, "-X", "importtime", "-m", "rbi", command]
        lines = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
        names = [line.rpartition("|")[2].strip() for line in lines.splitlines()]
        count = sum(name.partition(".")[0] == "torch" for name in names)
        measure = f"Modules of torch that `rbi {command}` imports"
        yield Figure(measure, "", [count], 0, f"Of {len(names)} in all", lower_is_better=True)


MEASURES: dict[str, Callable[[int, Peers], Iterator[Figure]]] = {
    "actor": parts.actor,
    "vector": vector.vector,
    "learner": parts.learner,
    **{name: functools.partial(runs.whole_run, race) for name, race in runs.RACES.items()},
    "solving": solving.solving,
    "compiling": small_parts.compiling,
    "acting": small_parts.acting,
    "breakdown": breakdown.breakdown,
    "replay": parts.replay,
    "intake": intake.intake,
    "checks": checks.checks,
    "imports": imports,
    "ray": cluster.ray_speed,
    "ray-relay": cluster.ray_relay,
    "ray-learning": cluster.ray_learning,
    "clients": clients.clients,
    "pong": learning.pong,
    "pong-rbi": learning.pong_rbi,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"Any of {', '.join(MEASURES)}; default: all.")
    parser.add_argument("--rounds", type=int, default=3, help="Repetitions of each measurement.")
    parser.add_argument(
        "--peers",
        type=Path,
        default=Path(__file__).parents[1] / ".venv-peers",
        help="The folder for the peers' virtual environments, which are created on first use.",
    )
    parser.add_argument("--json", action="store_true", help="Print the results as one JSON object.")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"There is no measure {min(unknown)!r}. Choose from {', '.join(MEASURES)}.")
    if arguments.rounds < 1:
        parser.error("Give --rounds of 1 or more.")
    keep_freed_memory()
    machine = {
        "processor": processor().name,
        "cores": usable_cores(),
        "bfloat16": has_bfloat16(CPU),
    }
    context = machine | package_versions() | {"commit": git_commit()}
    progress = sys.stderr if arguments.json else sys.stdout
    print(", ".join(f"{key} {value}" for key, value in context.items()), file=progress)
    print(f"\n{HEADER}", file=progress, flush=True)
    figures, peers = [], Peers(arguments.peers)
    for name in arguments.measures or MEASURES:
        for figure in MEASURES[name](arguments.rounds, peers):
            print(figure.as_row(), file=progress, flush=True)
            figures.append(figure.as_dict())
    if arguments.json:
        # JSON has no infinity, which stands for a score that was never reached.
        plain = json.loads(json.dumps(figures), parse_constant=lambda _: None)
        print(json.dumps(context | {"figures": plain}, indent=1))


if __name__ == "__main__":
    main()
