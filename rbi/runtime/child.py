"""The program that a worker process runs: `python -m rbi.runtime.child ROLE RUN LEASH NOTES`.

LEASH is a pipe that only the launcher can write to. NOTES is a file whose time of change is the
worker's heartbeat, and which receives its traceback.
"""

import os
import signal
import sys
import threading
import traceback
from pathlib import Path

from rbi.errors import RbiError


def main(role: str, run_path: str, leash: int, notes: int) -> None:
    threading.Thread(target=_die_with_launcher, args=(leash,), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Lets environments close.
    try:
        # These are slow to import, so the leash comes first.
        from rbi.runtime.messages import Role
        from rbi.runtime.worker import serve

        serve(Role.model_validate_json(role), Path(run_path), heartbeat=lambda: os.utime(notes))
    except Exception as error:
        text = str(error) if isinstance(error, RbiError) else traceback.format_exc()
        os.write(notes, text.encode(errors="replace"))
        sys.exit(1)
    except SystemExit as leaving:
        os._exit(0 if leaving.code == 0 else 1)  # Tearing torch down takes a second.


def _die_with_launcher(leash: int) -> None:
    if sys.platform == "linux":
        import fcntl

        # The kernel then does the killing, even if an environment never lets this thread run.
        fcntl.fcntl(leash, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(leash, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(leash, fcntl.F_SETFL, os.O_ASYNC)
    os.read(leash, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
