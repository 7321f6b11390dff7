"""The queue that runs a study's jobs as subprocesses, as many at a time as the machine allows."""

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
from rbi.store.lease import Lease, outwait
from rbi.sweep.edits import EditWarnings
from rbi.sweep.study import Job, runs_by_job

JobState = Literal["new", "to resume", "running", "finished"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobSlot:
    """The cores and the GPU for one run. The run sizes its "auto" settings to these cores."""

    cores: Sequence[int] = ()
    """The run's CPU affinity. If it is empty, the run inherits the sweep's."""
    gpu: str | None = None
    """The run's CUDA_VISIBLE_DEVICES. If it is None, the run inherits the sweep's."""


def allocate_slots(
    cores: int | None, gpus: Sequence[str], runs_per_gpu: int, cores_per_run: int, jobs: int
) -> list[JobSlot]:
    """Divide the cores (by default, all) and the GPUs evenly into at most `jobs` slots.

    There are `runs_per_gpu` slots for each GPU or, without GPUs, one for each `cores_per_run`
    cores.
    """
    if (cores := cores or usable_cores()) > usable_cores():
        raise RbiError(f"--cores {cores} is more than the {usable_cores()} available. Lower it.")
    ids = sorted(os.sched_getaffinity(0))[:cores] if hasattr(os, "sched_getaffinity") else []
    count = min(len(gpus) * runs_per_gpu or cores // cores_per_run, cores, jobs) or 1
    return [JobSlot(ids[i::count], gpus[i % len(gpus)] if gpus else "") for i in range(count)]


def state_of(job: Job, run: RunDirectory | None) -> JobState:
    """Return a job's state, given its run. A finished run is resumed if the job has more steps."""
    if run is None:
        return "new"
    stored, state = run.record().latest.config, run.state
    if state == "running":
        return "running"
    if state == "finished" and stored["steps"] >= job.config.run.steps:
        return "finished"
    return "to resume"


def warn_of_changes(job: Job, run: RunDirectory | None) -> None:
    """Warn if the study's settings for a job differ from those that its run was started with.

    The run keeps its settings, apart from a rise in `steps`. If they changed halfway, it would be a
    seed of neither the old nor the new ones.
    """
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


class _JobProcess:
    """The `rbi train` or `rbi resume` subprocess of one job. It stops if the sweep dies."""

    def __init__(
        self, job: Job, run: RunDirectory | None, slot: JobSlot, extra_args: Sequence[str]
    ) -> None:
        self.job, self.slot, self.resources = job, slot, ExitStack()
        self._folder = Path(self.resources.enter_context(tempfile.TemporaryDirectory()))
        if run:
            steps = max(job.config.run.steps, run.record().latest.config["steps"])
            arguments = ["resume", str(run.path), f"--steps={steps}"]
        else:
            (self._folder / "config.toml").write_text(to_toml(job.config), encoding="utf-8")
            arguments = ["train", job.config.algorithm, job.identity.identifier, job.config.game]
            arguments += [f"--config={self._folder}/config.toml"]
        pipe = self.resources.enter_context(closing(ParentDeathPipe()))
        devices = {} if slot.gpu is None else {"CUDA_VISIBLE_DEVICES": slot.gpu}
        with (self._folder / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                [*python_command("rbi"), *arguments, *extra_args],
                env=python_environment() | devices | pipe.environment,
                pass_fds=[pipe.descriptor],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
        if slot.cores:  # The run's threads and workers start later, and inherit the affinity.
            os.sched_setaffinity(self.process.pid, slot.cores)

    @property
    def errors(self) -> str:
        """What the ended process has written to stderr, and how it ended if that does not say."""
        text, code = (self._folder / "errors").read_text(errors="replace"), self.process.returncode
        if code < 0:
            text += f"It was killed by signal {-code}."
        return text.strip() or f"It exited with code {code}."


def run_jobs(
    jobs: Sequence[Job],
    slots: Sequence[JobSlot],
    catalogue: Catalogue,
    extra_args: Sequence[str],
    edits: EditWarnings,
) -> bool:
    """Run the jobs, one at a time in each slot. Return True if none of them was stopped.

    `extra_args` are added to each run's command line. A failed job does not hold up the others:
    `FailedError` is raised for all failures at the end.
    """
    waiting, free = deque(jobs), list(slots)
    running: list[_JobProcess] = []
    failed, all_finished, has_forwarded_stop = [], True, False
    with StopRequest() as stop:
        while running or (waiting and not stop.reason):
            while waiting and free and not stop.reason:
                if started := _start(waiting.popleft(), free[-1], catalogue, extra_args, edits):
                    running.append(started)
                    free.pop()
            if stop.reason and not has_forwarded_stop:
                has_forwarded_stop = True
                for child in running:
                    child.process.terminate()
            for child in [child for child in running if child.process.poll() is not None]:
                with child.resources:
                    if child.process.returncode == 0:
                        _log.info("Finished %s; %d to start.", child.job, len(waiting))
                    elif stop.reason or child.process.returncode == ExitCode.STOPPED:
                        all_finished = False
                        _log.info("Stopped %s.", child.job)
                    else:
                        failed.append(str(child.job))
                        _log.warning("%s failed:\n%s", child.job, child.errors)
                running.remove(child)
                free.append(child.slot)
            time.sleep(0.1)
    if failed:
        raise FailedError(f"These runs failed: {'; '.join(failed)}. The same command retries them.")
    return all_finished and not waiting


def _start(
    job: Job, slot: JobSlot, catalogue: Catalogue, extra_args: Sequence[str], edits: EditWarnings
) -> _JobProcess | None:
    """Start or resume a job's run. Return None if it is already running or has finished.

    A lock for each job keeps a second sweep from creating the same run before this one is listed.
    """
    with catalogue.writing():
        lock = Lease.acquire(catalogue.results / f".sweep-{zlib.crc32(str(job).encode()):08x}.lock")
        runs = runs_by_job(catalogue)
        if (run := runs.get(job.key)) and lock:
            outwait(run.lock_file)  # A learner that died on another node seems alive for a while.
    state = state_of(job, run) if lock else "running"
    if lock is None or state in ("running", "finished"):
        _log.info("Skipped %s, which is %s.", job, state)
        if lock:
            lock.release()
        return None
    edits.check([job], runs)  # The code may be edited while the sweep runs.
    _log.info("%s %s.", "Starting" if state == "new" else "Resuming", job)
    started = _JobProcess(job, run, slot, [f"--base-dir={catalogue.results.parent}", *extra_args])
    started.resources.enter_context(lock)
    return started
