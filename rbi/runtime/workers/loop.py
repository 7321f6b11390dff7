"""A worker's main loop: connect to the learner, work, and reconnect after a resume or a wipe."""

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

_CHECK_SECONDS = 0.25


class Worker(Protocol):
    """What a worker process runs: an actor, an evaluator or a relay."""

    @property
    def has_delivered(self) -> bool:
        """Whether it has sent a chunk or a result yet."""

    def work(self) -> bool:
        """Do a small piece of work and return True, or return False if there is none just now."""

    def close(self) -> None: ...


def find_session(run: RunDirectory) -> tuple[Store, Session] | None:
    """Return the store and the session of the run's learner, or None if none is ready."""
    store = Store(Path(run.record().latest.store))
    data = store.get("session") if store.has_learner else None
    return (store, Session.model_validate_json(data)) if data else None


def is_current(store: Store, session: Session) -> bool:
    """Return whether the learner that published `session` is still alive and using the store."""
    return store.get("session") == session.encode() and store.has_learner


def _make_worker(
    role: Role, run: RunDirectory, store: Store, session: Session, slot: Slot
) -> Worker:
    """Create the actor or the evaluator that `role` names."""
    if role.name == EVALUATOR:
        return EvaluatorWorker(store, session, run)
    # These load torch, which an evaluator puts off until its first job.
    from rbi.runtime.actor.worker import ActorWorker
    from rbi.runtime.system.devices import keep_freed_memory

    keep_freed_memory()
    return ActorWorker(store, session, slot, role)


def serve(
    role: Role,
    run_path: Path,
    heartbeat: Callable[[bool], None],
    make_worker: Callable[[Role, RunDirectory, Store, Session, Slot], Worker] = _make_worker,
) -> None:
    """Run a worker for each learner that the run has, until the launcher ends the process.

    `heartbeat` is called regularly. Its argument says whether start-up is over, that is, whether
    the worker has delivered something or has found nothing to do.
    """
    run = RunDirectory(run_path)
    while True:
        heartbeat(False)
        connection = find_session(run)
        slot = connection[0].take_slot(role.name, role.first_slot) if connection else None
        if connection is None or slot is None:
            time.sleep(_CHECK_SECONDS)
            continue
        store, session = connection
        with slot.lock, closing(make_worker(role, run, store, session, slot)) as worker:
            backoff, check, has_started = Backoff(), Every(_CHECK_SECONDS), False
            while True:
                backoff.after(worked := worker.work())
                has_started = has_started or worker.has_delivered or not worked
                if check.due():
                    heartbeat(has_started)
                    if not is_current(store, session):
                        break
