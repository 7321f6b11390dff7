"""The entry point of a worker process.

The supervisor runs `python -m rbi.runtime.workers.main ROLE RUN HEARTBEAT_FD [HANDOVER_FD]`.
"""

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


class _Terminated(BaseException):
    """Raised on SIGTERM. Unlike the signal's default action, it lets environments close."""


def main(
    role_json: str, run_path: str, heartbeat: HeartbeatFile, handover: int | None = None
) -> None:
    """Set up signals and crash reports, then run the worker's loop until it fails or is ended.

    `role_json` is an encoded `Role`. Errors are written to `heartbeat`, for the supervisor.
    """
    exit_with_parent(signal.SIGKILL, whole_group=True)
    faulthandler.enable(heartbeat.descriptor, all_threads=False)
    faulthandler.register(DUMP_STACK_SIGNAL, heartbeat.descriptor, all_threads=True)
    signal.signal(signal.SIGTERM, _raise_terminated)
    # Slurm and `pkill` send this to every process. Only the launcher should act on it.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    code = 1
    try:
        # These are slow to import, so `exit_with_parent` comes first.
        from rbi.runtime.common.messages import Role

        if handover is not None:
            from rbi.runtime.workers.handover import unpack

            unpack(handover)
            os.close(handover)
        role = Role.model_validate_json(role_json)
        module = role.cluster.relay if role.cluster else "rbi.runtime.workers.loop"
        importlib.import_module(module).serve(role, Path(run_path), heartbeat.beat)
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    except BaseException as error:
        heartbeat.add(explain(error))
        code = EXIT_NO_RESTART if isinstance(error, FailedError) else code
    sys.stdout.flush()
    os._exit(code)  # Tearing torch down takes a second, and an environment's threads may never end.


def _raise_terminated(*_: object) -> None:
    raise _Terminated


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], HeartbeatFile(int(sys.argv[3])), *map(int, sys.argv[4:]))
