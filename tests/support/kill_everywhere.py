"""SIGKILL a run just before each of its changes to a file, in turn. Usage: FOLDER ARGUMENTS...

Run N is killed at its Nth change, and resumed to its end. Every third run is killed during its
resume too. Forking saves each of these processes the import of torch.
"""

import gc
import itertools
import os
import signal
import sys
import traceback

import rbi.algorithms.q_learning.ape
import rbi.runs.dataframes
import rbi.runtime.evaluation.evaluator
import rbi.runtime.launch.train  # noqa: F401
from rbi.cli.main import main

CHANGES = {"os.rename", "os.remove", "os.truncate", "os.mkdir", "open"}


def exit_code(arguments, run_dir, die_at):
    """Run the command in a fork that is killed at change `die_at`, and return its exit code."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    changes = itertools.count()

    def count(event, details):
        if event not in CHANGES or not str(details[0]).startswith(run_dir):
            return
        if event == "open" and not details[2] & (os.O_WRONLY | os.O_RDWR):
            return
        # Until it is renamed, a temporary file changes nothing.
        if str(details[0]).endswith(".part") and event != "os.rename":
            return
        if next(changes) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    try:
        main([*arguments, "--run-dir", run_dir])
    except SystemExit as error:
        os._exit(error.code)
    except BaseException:
        traceback.print_exc()
    os._exit(99)


if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    try:
        main([*arguments, "--run-dir", f"{folder}/unharmed"])
    except SystemExit as error:
        assert error.code == 0
    gc.freeze()  # Or each child copies all the pages that the collector looks at.
    for number in itertools.count():
        run_dir = f"{folder}/run-{number}"
        if exit_code(arguments, run_dir, number) == 0:
            break
        code = exit_code(arguments, run_dir, None if number % 3 else number // 3)
        assert code in (0, -signal.SIGKILL), number
        assert code == 0 or exit_code(arguments, run_dir, None) == 0, number
