"""A study's jobs, run as far as the machine has room for them."""

import logging
import os
import subprocess
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rbi.config.render import to_toml
from rbi.errors import ExitCode, FailedError, RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory
from rbi.runtime.system.process import ParentDeathPipe, python_command, python_environment
from rbi.runtime.system.resources import usable_cores
from rbi.runtime.system.signals import StopRequest
from rbi.store.locks import Lock
from rbi.sweep.study import Job, runs_by_job

JobState = Literal["new", "to resume", "running", "finished"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobSlot:
    """Room for one run. Its settings that say "auto" then fit these cores."""

    cores: Sequence[int] = ()
    gpu: str | None = None
    """Its CUDA_VISIBLE_DEVICES; None leaves that, like empty `cores`, as it is."""


def lay_seats(
    cores: int | None, gpus: Sequence[str], runs_per_gpu: int, cores_per_run: int, jobs: int
) -> list[JobSlot]:
    if (cores := cores or usable_cores()) > usable_cores():
        raise RbiError(f"--cores {cores} is more than the {usable_cores()} here. Give fewer.")
    ids = sorted(os.sched_getaffinity(0))[:cores] if hasattr(os, "sched_getaffinity") else []
    count = min(len(gpus) * runs_per_gpu or cores // cores_per_run, cores, jobs) or 1
    return [JobSlot(ids[i::count], gpus[i % len(gpus)] if gpus else "") for i in range(count)]


def state_of(job: Job, run: RunDirectory | None) -> JobState:
    if run is None:
        return "new"
    stored, state = run.record().latest.config, run.state
    if state == "running":
        return "running"
    if state == "finished" and stored["steps"] >= job.config.run.steps:
        return "finished"
    return "to resume"


def warn_of_changes(job: Job, run: RunDirectory | None) -> None:
    """A run keeps its settings: changing them half-way would make it a seed of nothing."""
    if run:
        stored = run.record().latest.config
        changed = [key for key, new in job.config.values().items() if stored.get(key, new) != new]
        if stored["steps"] < job.config.run.steps:
            changed.remove("steps")
        if changed:
            _log.warning(
                "%s was started with another %s, and keeps it. For new runs, rename the study.",
                *(run.path.name, ", ".join(changed)),
            )


class _Running:
    def __init__(
        self, job: Job, run: RunDirectory | None, seat: JobSlot, more: Sequence[str]
    ) -> None:
        self.job, self.seat, self.held = job, seat, ExitStack()
        self._folder = Path(self.held.enter_context(tempfile.TemporaryDirectory()))
        if run:
            steps = max(job.config.run.steps, run.record().latest.config["steps"])
            arguments = ["resume", str(run.path), f"--steps={steps}"]
        else:
            (self._folder / "config.toml").write_text(to_toml(job.config), encoding="utf-8")
            arguments = ["train", job.config.algorithm, job.identity.identifier, job.config.game]
            arguments += [f"--config={self._folder}/config.toml"]
        leash = self.held.enter_context(closing(ParentDeathPipe()))
        devices = {} if seat.gpu is None else {"CUDA_VISIBLE_DEVICES": seat.gpu}
        with (self._folder / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                [*python_command("rbi"), *arguments, *more],
                env=python_environment() | devices | leash.environment,
                pass_fds=[leash.descriptor],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
        if seat.cores:  # Its threads and workers come later, and inherit this.
            os.sched_setaffinity(self.process.pid, seat.cores)

    @property
    def errors(self) -> str:
        return (self._folder / "errors").read_text(errors="replace").strip()


def run_jobs(
    jobs: Sequence[Job], seats: Sequence[JobSlot], catalogue: Catalogue, more: Sequence[str]
) -> bool:
    """True if none was stopped. A failed job does not hold the others up; it is raised last."""
    waiting, free = deque(jobs), list(seats)
    running: list[_Running] = []
    failed, all_finished, passed_on = [], True, False
    with StopRequest() as stop:
        while running or (waiting and not stop.reason):
            while waiting and free and not stop.reason:
                if started := _start(waiting.popleft(), free[-1], catalogue, more):
                    running.append(started)
                    free.pop()
            if stop.reason and not passed_on:
                passed_on = True
                for one in running:
                    one.process.terminate()
            for one in [one for one in running if one.process.poll() is not None]:
                with one.held:
                    if one.process.returncode == 0:
                        _log.info("Finished %s; %d to start.", one.job, len(waiting))
                    elif stop.reason or one.process.returncode == ExitCode.STOPPED:
                        all_finished = False
                        _log.info("Stopped %s.", one.job)
                    else:
                        failed.append(str(one.job))
                        _log.warning("%s failed:\n%s", one.job, one.errors or "It was killed.")
                running.remove(one)
                free.append(one.seat)
            time.sleep(0.1)
    if failed:
        raise FailedError(f"These runs failed: {'; '.join(failed)}. The same command retries them.")
    return all_finished and not waiting


def _start(job: Job, seat: JobSlot, catalogue: Catalogue, more: Sequence[str]) -> _Running | None:
    """The lock keeps a second sweep from making the same run before this one shows."""
    with catalogue.writing():
        lock = Lock.acquire(catalogue.results / f".sweep-{zlib.crc32(str(job).encode()):08x}.lock")
    run = runs_by_job(catalogue).get(job.key)
    state = state_of(job, run) if lock else "running"
    if lock is None or state in ("running", "finished"):
        _log.info("Skipped %s, which is %s.", job, state)
        if lock:
            lock.release()
        return None
    _log.info("%s %s.", "Starting" if state == "new" else "Resuming", job)
    started = _Running(job, run, seat, [f"--base-dir={catalogue.results.parent}", *more])
    started.held.enter_context(lock)
    return started
