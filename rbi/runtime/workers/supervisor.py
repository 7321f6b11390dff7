"""The supervisor, which starts worker processes, watches them, restarts them and ends them."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rbi.errors import FailedError
from rbi.runtime.common.messages import Role
from rbi.runtime.system.orphans import MARK, kill_marked, worker_mark
from rbi.runtime.system.process import (
    DUMP_STACK_SIGNAL,
    EXIT_NO_RESTART,
    HeartbeatFile,
    ParentDeathPipe,
    python_command,
    python_environment,
    unnamed_file,
)
from rbi.runtime.system.restarts import RestartPolicy, hung
from rbi.runtime.system.timers import Stopwatch
from rbi.runtime.workers.leaks import LeakDetector

_EXIT_SECONDS = 1.5
"""How long workers have to exit after SIGTERM before they are killed."""
_SIGNAL_SECONDS = 0.5
"""How long to wait for a signal to take effect."""
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


class _Process:
    """A worker process in a process group of its own, which dies when this process does."""

    def __init__(self, role: Role, run_path: Path, handover: Sequence[int]) -> None:
        self.heartbeat, self._death_pipe = HeartbeatFile.create(), ParentDeathPipe()
        self._last_beat, self._silence = self.heartbeat.last_beat, Stopwatch()
        self.mark = worker_mark()
        variables = _ONE_THREAD | self._death_pipe.environment | {MARK: self.mark}
        files = (self.heartbeat.descriptor, *handover)
        arguments = [role.model_dump_json(), str(run_path), *map(str, files)]
        try:
            self._child = subprocess.Popen(
                [*python_command("rbi.runtime.workers.main"), *arguments],
                env=python_environment() | variables,
                stdin=subprocess.DEVNULL,
                pass_fds=(self._death_pipe.descriptor, *files),
                process_group=0,
            )
        except OSError:
            self._close()
            raise

    @property
    def pid(self) -> int:
        return self._child.pid

    def fault(self, timeout: float) -> str | None:
        """Describe how the worker died or hung, or return None while it is healthy.

        Raises:
            FailedError: The worker exited with `EXIT_NO_RESTART`.
        """
        if (code := self._child.poll()) is None:
            if (beat := self.heartbeat.last_beat) != self._last_beat:
                self._last_beat = beat
                self._silence.restart()
            if self._silence.seconds() <= timeout:
                return None
            self._child.send_signal(DUMP_STACK_SIGNAL)
            time.sleep(_SIGNAL_SECONDS)
            what = hung(timeout)
        elif code == EXIT_NO_RESTART and self.heartbeat.text:
            raise FailedError(self.heartbeat.text)
        elif code < 0:
            what = f"was killed by signal {-code} ({signal.strsignal(-code)})."
        else:
            what = "failed:" if self.heartbeat.text else f"exited with code {code}."
        return f"{what}\n{self.heartbeat.text}".strip()

    def terminate(self) -> None:
        self._child.terminate()

    def end(self, deadline: float) -> None:
        """Wait until `deadline`, then kill the worker and the rest of its process group."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(max(deadline - time.monotonic(), 0))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # One that is stuck in a driver does not die.
            self._child.wait(_SIGNAL_SECONDS)
        self._close()

    def _close(self) -> None:
        self._death_pipe.close()
        self.heartbeat.close()


@dataclass
class _WorkerEntry:
    """One worker of the pool. `process` is None while it waits to be started or restarted."""

    role: Role
    restarts: RestartPolicy
    process: _Process | None = None

    def restart(self, fault: str) -> None:
        """Kill the worker and all that it has started. A later `poll` starts it again."""
        assert self.process
        process, self.process = self.process, None
        worked_for = process.heartbeat.worked_for
        process.end(deadline=0)
        kill_marked([process.mark])
        self.restarts.add(fault, worked_for)


class Supervisor:
    """A `WorkerPool` of processes. Call `poll` regularly to start and restart them."""

    def __init__(
        self, run_path: Path, counts: Mapping[Role, int], timeout: float, handover: bytes = b""
    ) -> None:
        """`handover` is what `handover.pack` has pickled for the workers, if anything."""
        self._run_path, self._timeout = run_path, timeout
        self._handover = [unnamed_file("rbi-handover")] if handover else []
        for descriptor in self._handover:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(handover)
        self._workers: list[_WorkerEntry] = []
        self._leaks = LeakDetector()
        for role, count in counts.items():
            self.spawn(role, count)

    def spawn(self, role: Role, count: int) -> None:
        """Add `count` workers of a role. The next `poll` starts them."""
        first = sum(worker.role == role for worker in self._workers)
        for number in range(first, first + count):
            name = f"{role.name.capitalize()} {number}"
            self._workers.append(_WorkerEntry(role, RestartPolicy(name)))

    def poll(self) -> None:
        """Start the workers that are due, and end those that have failed, hung or leaked.

        Raises:
            FailedError: A worker has failed too many times in a row.
        """
        for worker in self._workers:
            if worker.process is None and worker.restarts.may_start:
                try:
                    worker.process = _Process(worker.role, self._run_path, self._handover)
                except OSError as error:
                    worker.restarts.add(f"could not be started: {error.strerror}.")
            elif worker.process and (fault := worker.process.fault(self._timeout)):
                worker.restart(fault)
        running = {one.restarts.name: one.process for one in self._workers if one.process}
        pids = {name: one.pid for name, one in running.items() if one.heartbeat.worked_for}
        leaks = self._leaks.due(pids)
        for worker in self._workers:
            if fault := leaks.get(worker.restarts.name):
                worker.restarts.forget()  # However fast it leaks, it makes progress in between.
                worker.restart(fault)

    def work(self) -> bool:
        """Return False: the workers run in their own processes."""
        return False

    def close(self) -> None:
        """Send all workers SIGTERM, and kill those that do not exit in time."""
        processes = [worker.process for worker in self._workers if worker.process]
        self._workers = []
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + _EXIT_SECONDS
        for process in processes:
            process.end(deadline)
        kill_marked([process.mark for process in processes])
        while self._handover:
            os.close(self._handover.pop())
