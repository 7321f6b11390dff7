"""A worker's life: join the run's learner, work, and join again after a resume or a wipe."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from rbi.runs.directory import RunDirectory
from rbi.runtime.common.messages import EVALUATOR, Role, Session
from rbi.runtime.evaluation.worker import EvaluatorWorker
from rbi.runtime.system.timers import Backoff, Every
from rbi.store.mailbox import Mailbox, Slot

_EVALUATOR_NICENESS = 10
_LOOK_SECONDS = 0.25


class Worker(Protocol):
    @property
    def has_delivered(self) -> bool: ...

    def work(self) -> bool:
        """Do a small piece of work. False if there is none just now."""

    def close(self) -> None: ...


def find_session(run: RunDirectory) -> tuple[Mailbox, Session] | None:
    """The store of the run's learner, if there is one and it is ready."""
    mailbox = Mailbox(Path(run.record().latest.store))
    data = mailbox.notice("session") if mailbox.has_learner else None
    return (mailbox, Session.model_validate_json(data)) if data else None


def is_current(mailbox: Mailbox, session: Session) -> bool:
    return mailbox.notice("session") == session.encode() and mailbox.has_learner


def _hire(role: Role, run: RunDirectory, mailbox: Mailbox, session: Session, slot: Slot) -> Worker:
    if role.name == EVALUATOR:
        return EvaluatorWorker(mailbox, session, run)
    # These load torch, which an evaluation player puts off until its first job.
    from rbi.runtime.actor.worker import ActorWorker
    from rbi.runtime.system.devices import keep_freed_memory

    keep_freed_memory()
    return ActorWorker(mailbox, session, slot, role)


def serve(
    role: Role,
    run_path: Path,
    heartbeat: Callable[[bool], None],
    hire: Callable[[Role, RunDirectory, Mailbox, Session, Slot], Worker] = _hire,
) -> None:
    """Never returns: the launcher decides when its workers leave.

    `heartbeat` is told whether the worker has yet delivered anything, or found nothing to do.
    """
    if role.name == EVALUATOR:
        os.nice(_EVALUATOR_NICENESS)
    run = RunDirectory(run_path)
    while True:
        heartbeat(False)
        found = find_session(run)
        slot = found[0].take_slot(role.name, role.first_slot) if found else None
        if found is None or slot is None:
            time.sleep(_LOOK_SECONDS)
            continue
        mailbox, session = found
        with slot.lock, closing(hire(role, run, mailbox, session, slot)) as worker:
            backoff, look, is_under_way = Backoff(), Every(_LOOK_SECONDS), False
            while True:
                backoff.after(worked := worker.work())
                is_under_way = is_under_way or worker.has_delivered or not worked
                if look.due():
                    heartbeat(is_under_way)
                    if not is_current(mailbox, session):
                        break
