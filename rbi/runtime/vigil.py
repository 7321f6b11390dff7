"""Waiting for the learner of another command, and staying with it."""

import logging
import time
from collections.abc import Callable

from rbi.errors import FailedError, RbiError
from rbi.runs.directory import RunDirectory
from rbi.runtime.messages import Session
from rbi.runtime.signals import StopRequest
from rbi.runtime.worker import find_session

_LOOK_SECONDS = 0.2
_log = logging.getLogger(__name__)


def wait_for_learner(
    find_live: Callable[[], RunDirectory | None], wanted: str, patience: float, stop: StopRequest
) -> tuple[RunDirectory, Session] | None:
    """None if a signal came first."""
    deadline, told = time.monotonic() + patience, False
    while stop.reason is None:
        run = find_live()
        if run and (found := find_session(run)):
            if run.record().latest.serial:
                raise RbiError(f"{run.path} runs with --serial. Resume it without, to add actors.")
            return run, found[1]
        if run:  # It may take long to load its replay.
            deadline = time.monotonic() + patience
        elif time.monotonic() > deadline:
            raise FailedError(
                f"No learner of {wanted} came in {patience:g} s. Start one with learner.sh, "
                "check --base-dir, or raise --patience."
            )
        if not run and not told:
            _log.info("Waiting up to %g s for a learner of %s.", patience, wanted)
            told = True
        time.sleep(_LOOK_SECONDS)
    return None


def stay_with(
    run: RunDirectory,
    tend: Callable[[], None],
    patience: float,
    stop: StopRequest,
    until_finished: bool = False,
) -> bool:
    """True when the run ends, false if a signal came first.

    A learner that was killed is waited for; `until_finished`, so is one that stopped or failed.
    """
    lost_at: float | None = None
    while stop.reason is None:
        state = run.state
        is_awaited = state == "killed" or (until_finished and state != "finished")
        if state == "running":
            lost_at = None
            tend()
        elif state == "failed" and not is_awaited:
            raise FailedError(f"The learner failed: {run.record().error}")
        elif not is_awaited:
            _log.info("The run has %s.", state)
            return True
        elif lost_at is None:
            lost_at = time.monotonic()
            _log.warning("The learner is gone. Waiting up to %g s for it to be resumed.", patience)
        elif time.monotonic() > lost_at + patience:
            raise FailedError(
                f"The learner was not resumed in {patience:g} s. To wait longer, raise --patience."
            )
        time.sleep(_LOOK_SECONDS)
    return False
