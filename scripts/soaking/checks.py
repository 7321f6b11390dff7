"""What must hold after any kill. Each check adds to the counts that the soak prints."""

import itertools
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import rbi
from rbi.errors import RbiError
from rbi.runs.data_sets import INDEX_FILE, DataSet
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Manifest
from rbi.runs.packing import read_packed
from rbi.runs.replay_files import ReplayFiles

ORPHAN_SECONDS = 10.0
FAULTS = (
    *("unreadable runs", "unreadable data sets", "second writers", "orphans", "dead stores"),
    *("failed commands", "non-monotonic curves"),
)


def is_saving(run: RunDirectory) -> bool:
    """Return whether a file is half written, or a checkpoint is uncommitted or unpruned."""
    files = len(list(run.checkpoints.glob("0*")))
    return any(run.path.glob("*/.*.part")) or files % 2 == 1 or files > 4


def check_run(run: RunDirectory, saved_steps: int, counts: Counter[str]) -> int:
    """Check that a run is readable and has lost no step that it had saved. Return its steps.

    The newest checkpoint itself must be intact: a fallback to an older one would hide a torn save.
    """
    manifests = sorted(run.checkpoints.glob("*.json"))
    if not manifests:
        counts["unreadable runs" if saved_steps else "kills before the first save"] += 1
        return saved_steps
    counts["kills within a save"] += is_saving(run)
    try:
        manifest = Manifest.read(manifests[-1])
        wanted = read_packed(manifests[-1].with_suffix(".safetensors")).values["chunks"]
        found = ReplayFiles(run, 0).load(manifest.replay, set(wanted))
        is_intact = [number for number, _ in found] == wanted
        rbi.load_policy(run.path)
        metrics, evaluations = rbi.Run(run.path).metrics(), rbi.Run(run.path).evaluations()
    except RbiError as error:
        print(error)
        counts["unreadable runs"] += 1
        return saved_steps
    counts["unreadable runs"] += not is_intact or manifest.moment.step < saved_steps
    curves = [
        *(rows["step"] for _, rows in metrics.groupby("name")),
        *(rows["step"] for _, rows in evaluations.groupby(["mode", "episode"])),
    ]
    counts["non-monotonic curves"] += sum((np.diff(steps) <= 0).any() for steps in curves)
    return manifest.moment.step


def check_data_set(path: Path, saved_episodes: int, counts: Counter[str]) -> int:
    """Check that a data set is readable and has lost no episode. Return its episodes."""
    try:
        episodes = sum(1 for _ in DataSet(path).episodes()) if (path / INDEX_FILE).exists() else 0
    except RbiError as error:
        print(error)
        episodes = -1
    counts["unreadable data sets"] += episodes < saved_episodes
    return max(episodes, saved_episodes)


def check_writers(journal: Path, counts: Counter[str]) -> None:
    """Count the times that a process has saved a file after its successor had."""
    turns = [pid for pid, _ in itertools.groupby(journal.read_text().split())]
    counts["second writers"] += len(turns) - len(set(turns))


def check_orphans(descendants: list[psutil.Process], counts: Counter[str]) -> None:
    """Count the processes that are still alive after `ORPHAN_SECONDS`."""
    started = time.monotonic()
    while (alive := list(filter(is_alive, descendants))) and (
        time.monotonic() < started + ORPHAN_SECONDS
    ):
        time.sleep(0.01)
    counts["orphans"] += len(alive)
    name, waited = "longest life past a kill, ms", round(1000 * (time.monotonic() - started))
    counts[name] = max(counts[name], waited)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
