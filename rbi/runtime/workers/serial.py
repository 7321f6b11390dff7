"""The interface of a worker pool, and the pool that `--serial` runs in the learner's process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from rbi.errors import FailedError
from rbi.runtime.actor.worker import ActorWorker
from rbi.runtime.common.messages import ACTOR, Session
from rbi.runtime.system.restarts import hung_here
from rbi.runtime.system.watchdog import Hung, Watchdog
from rbi.store.store import Slot, Store


class WorkerPool(Protocol):
    """The workers that the learner's own command starts: a `Supervisor` or a `SerialPool`."""

    def poll(self) -> None:
        """Start the workers that are missing."""

    def work(self) -> bool:
        """Work while the learner is idle, and return False if there was nothing to do."""

    def close(self) -> None:
        """End all workers."""


class SerialPool:
    """Actors in the learner's process. Each takes one step whenever the learner is idle."""

    def __init__(self, store_path: Path, count: int, watchdog: Watchdog, timeout: float) -> None:
        self._store_path, self._count = store_path, count
        self._watchdog, self._timeout = watchdog, timeout
        self._session: bytes | None = None
        self._actors: list[tuple[ActorWorker, Slot]] = []

    def poll(self) -> None:
        """Create the actors anew if the store has a new session."""
        data = Store(self._store_path).get("session")
        if data is None or data == self._session:
            return
        self.close()
        self._session = data
        session = Session.model_validate_json(data)
        for _ in range(self._count):
            store = Store(self._store_path)
            if slot := store.take_slot(ACTOR):
                with self._with_timeout():
                    worker = ActorWorker(store, session, slot, is_serial=True)
                self._actors.append((worker, slot))

    def work(self) -> bool:
        """Let every actor take one step, and return whether any could."""
        with self._with_timeout():
            worked = [worker.work() for worker, _ in self._actors]
        return any(worked)

    def close(self) -> None:
        for worker, slot in self._actors:
            worker.close()
            slot.lock.release()
        self._actors = []

    @contextmanager
    def _with_timeout(self) -> Iterator[None]:
        """Raise FailedError if the block takes longer than the actors' timeout."""
        try:
            with self._watchdog.guard(self._timeout):
                yield
        except Hung as error:
            raise FailedError(f"An actor {hung_here(error, self._timeout)}") from error
