"""SIGKILLs a run just before each of its changes to a file, in turn. Usage: FOLDER ARGUMENTS...

Run N dies at its Nth change, and is resumed to its end. Every third also dies within its resume.
Forking saves each of these processes the import of torch.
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
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    changes = itertools.count()

    def count(event, details):
        if event not in CHANGES or not str(details[0]).startswith(run_dir):
            return
        if event == "open" and not details[2] & (os.O_WRONLY | os.O_RDWR):
            return
        # Until it is renamed, a file that is written aside changes nothing.
        if str(details[0]).endswith(".part") and event != "os.rename":
            return
        if next(changes) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    try:
        main([*arguments, "--run-dir", run_dir])
    except SystemExit as leaving:
        os._exit(leaving.code)
    except BaseException:
        traceback.print_exc()
    os._exit(99)


if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    try:
        main([*arguments, "--run-dir", f"{folder}/unharmed"])
    except SystemExit as leaving:
        assert leaving.code == 0
    gc.freeze()  # Or each child copies all the pages that the collector looks at.
    for place in itertools.count():
        run_dir = f"{folder}/run-{place}"
        if exit_code(arguments, run_dir, place) == 0:
            break
        code = exit_code(arguments, run_dir, None if place % 3 else place // 3)
        assert code in (0, -signal.SIGKILL), place
        assert code == 0 or exit_code(arguments, run_dir, None) == 0, place
