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
from rbi.store.store import Slot, Store

_EVALUATOR_NICENESS = 10
_LOOK_SECONDS = 0.25


class Worker(Protocol):
    @property
    def has_delivered(self) -> bool: ...

    def work(self) -> bool:
        """Do a small piece of work. False if there is none just now."""

    def close(self) -> None: ...


def find_session(run: RunDirectory) -> tuple[Store, Session] | None:
    """The store of the run's learner, if there is one and it is ready."""
    store = Store(Path(run.record().latest.store))
    data = store.get("session") if store.has_learner else None
    return (store, Session.model_validate_json(data)) if data else None


def is_current(store: Store, session: Session) -> bool:
    return store.get("session") == session.encode() and store.has_learner


def _spawn(role: Role, run: RunDirectory, store: Store, session: Session, slot: Slot) -> Worker:
    if role.name == EVALUATOR:
        return EvaluatorWorker(store, session, run)
    # These load torch, which an evaluation player puts off until its first job.
    from rbi.runtime.actor.worker import ActorWorker
    from rbi.runtime.system.devices import keep_freed_memory

    keep_freed_memory()
    return ActorWorker(store, session, slot, role)


def serve(
    role: Role,
    run_path: Path,
    heartbeat: Callable[[bool], None],
    spawn: Callable[[Role, RunDirectory, Store, Session, Slot], Worker] = _spawn,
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
        store, session = found
        with slot.lock, closing(spawn(role, run, store, session, slot)) as worker:
            backoff, look, is_under_way = Backoff(), Every(_LOOK_SECONDS), False
            while True:
                backoff.after(worked := worker.work())
                is_under_way = is_under_way or worker.has_delivered or not worked
                if look.due():
                    heartbeat(is_under_way)
                    if not is_current(store, session):
                        break
