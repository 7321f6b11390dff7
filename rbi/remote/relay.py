"""The relay: a worker on the learner's node that passes weights to Ray, and chunks from it."""

import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path

import ray

from rbi.errors import FailedError
from rbi.remote.cluster import HOW_TO_JOIN, why_unreachable
from rbi.remote.ray_proxy import RayActorProxy, RelayState
from rbi.runs.directory import RunDirectory
from rbi.runtime.actor.channel import WeightsCache
from rbi.runtime.common.messages import Role, Session
from rbi.runtime.system.log_handlers import messages_on_terminal, messages_to_file
from rbi.runtime.system.resources import allow_many_files
from rbi.runtime.system.timers import Every
from rbi.runtime.workers import loop as worker
from rbi.store.store import Slot, Store

_CENSUS_SECONDS = 15.0
_log = logging.getLogger(__name__)


def serve(role: Role, run_path: Path, heartbeat: Callable[[bool], None]) -> None:
    """Never returns. Ray ends the actors when this process ends."""
    assert role.cluster
    with messages_on_terminal(), messages_to_file(RunDirectory(run_path).text_log):
        _connect(role.cluster.address, heartbeat)
        allow_many_files()
        count = role.cluster.actors or max(int(ray.available_resources().get("CPU", 0)), 1)
        _log.info("Starting %d actor(s) on the Ray cluster at %s.", count, role.cluster.address)
        # They outlast a learner's resume.
        actors = [RayActorProxy(number) for number in range(count)]

        def spawn(role: Role, _: RunDirectory, store: Store, session: Session, __: Slot) -> Relay:
            on_cpu = role.model_copy(update={"device": "cpu"})
            return Relay(actors, RelayState(on_cpu, store, session, WeightsCache(store, ray.put)))

        worker.serve(role, run_path, heartbeat, spawn)


def _connect(address: str, heartbeat: Callable[[bool], None]) -> None:
    if problem := why_unreachable(address):
        _log.warning("No Ray cluster answers at %s: %s. Waiting for it.", address, problem)
        while why_unreachable(address):
            heartbeat(False)
            time.sleep(1)
    leave = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise FailedError(f"Ray could not connect to {address}: {error}\n{HOW_TO_JOIN}") from error
    signal.signal(signal.SIGTERM, leave)  # Ray's own handler would print a crash report.


class Relay:
    """An actor that keeps failing is left out, since its node may be all that is wrong."""

    def __init__(self, actors: list[RayActorProxy], shift: RelayState) -> None:
        self._actors, self._shift = actors, shift
        self._census, self._unplaced = Every(_CENSUS_SECONDS), 0

    @property
    def has_delivered(self) -> bool:
        return any(actor.has_delivered for actor in self._actors)

    def work(self) -> bool:
        calls = [actor.awaited for actor in self._actors if actor.awaited]
        answered = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ())
        worked = False
        for actor in list(self._actors):
            try:
                worked |= actor.work(self._shift, actor.awaited in answered)
            except FailedError as error:
                self._actors.remove(actor)
                if not self._actors:
                    raise
                _log.warning("%s\nThe other %d go on without it.", error, len(self._actors))
        if self._census.due():
            self._count_unplaced()
        return worked

    def close(self) -> None:
        for actor in self._actors:
            actor.stand_up(self._shift)

    def _count_unplaced(self) -> None:
        unplaced = sum(not actor.is_placed for actor in self._actors)
        if unplaced > self._unplaced:
            message = "%d of %d remote actors wait for a CPU. Add nodes, or lower --n-actors."
            _log.warning(message, unplaced, len(self._actors))
        elif self._unplaced and not unplaced:
            _log.info("All %d remote actors are placed.", len(self._actors))
        self._unplaced = unplaced
