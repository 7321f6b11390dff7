"""The program that a worker process runs: `python -m rbi.runtime.workers.main ROLE RUN NOTES`."""

import faulthandler
import importlib
import os
import signal
import sys
from pathlib import Path

from rbi.errors import FailedError, explain
from rbi.runtime.system.process import (
    DUMP_STACK_SIGNAL,
    EXIT_NO_RESTART,
    HeartbeatFile,
    exit_with_parent,
)


class _AskedToLeave(BaseException):
    """Unlike the signal itself, this lets environments close."""


def main(role: str, run_path: str, notes: HeartbeatFile) -> None:
    exit_with_parent(signal.SIGKILL, whole_group=True)
    faulthandler.enable(notes.descriptor, all_threads=False)
    faulthandler.register(DUMP_STACK_SIGNAL, notes.descriptor, all_threads=True)
    signal.signal(signal.SIGTERM, _leave)
    # Slurm and `pkill` send this to every process. It is the launcher's to act on.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    code = 1
    try:
        # These are slow to import, so the leash comes first.
        from rbi.runtime.common.messages import Role

        given = Role.model_validate_json(role)
        module = given.cluster.relay if given.cluster else "rbi.runtime.workers.loop"
        importlib.import_module(module).serve(given, Path(run_path), notes.beat)
    except _AskedToLeave:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    except BaseException as error:
        notes.add(explain(error))
        code = EXIT_NO_RESTART if isinstance(error, FailedError) else code
    sys.stdout.flush()
    os._exit(code)  # Tearing torch down takes a second, and an environment's threads may never end.


def _leave(*_: object) -> None:
    raise _AskedToLeave


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], HeartbeatFile(int(sys.argv[3])))
