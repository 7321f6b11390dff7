"""The relay: a worker beside the learner that sends Ray actors weights and stores their chunks."""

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

_PLACEMENT_CHECK_SECONDS = 15.0
_log = logging.getLogger(__name__)


def serve(role: Role, run_path: Path, heartbeat: Callable[[bool], None]) -> None:
    """Connect to the cluster, start the actors, and relay for them forever.

    This is the relay process's entry point. Ray ends the actors when the process exits.
    """
    assert role.cluster
    with messages_on_terminal(), messages_to_file(RunDirectory(run_path).text_log):
        _connect(role.cluster.address, heartbeat)
        allow_many_files()
        count = role.cluster.actors or max(int(ray.available_resources().get("CPU", 0)), 1)
        _log.info("Starting %d actor(s) on the Ray cluster at %s.", count, role.cluster.address)
        # The actors are created once, and kept when the learner is resumed.
        actors = [RayActorProxy(number) for number in range(count)]

        def spawn(role: Role, _: RunDirectory, store: Store, session: Session, __: Slot) -> Relay:
            on_cpu = role.model_copy(update={"device": "cpu"})
            return Relay(actors, RelayState(on_cpu, store, session, WeightsCache(store, ray.put)))

        worker.serve(role, run_path, heartbeat, spawn)


def _connect(address: str, heartbeat: Callable[[bool], None]) -> None:
    """Wait until the cluster is reachable, then connect this process to it."""
    if problem := why_unreachable(address):
        _log.warning("No Ray cluster answers at %s: %s. Waiting for it.", address, problem)
        while why_unreachable(address):
            heartbeat(False)
            time.sleep(1)
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise FailedError(f"Ray could not connect to {address}: {error}\n{HOW_TO_JOIN}") from error
    signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's own handler would print a crash report.


class Relay:
    """The worker that polls every actor's proxy.

    An actor that keeps failing is dropped while the others continue, since the fault may be its
    node's alone.
    """

    def __init__(self, actors: list[RayActorProxy], state: RelayState) -> None:
        self._actors, self._state = actors, state
        self._placement_check, self._unplaced = Every(_PLACEMENT_CHECK_SECONDS), 0

    @property
    def has_delivered(self) -> bool:
        return any(actor.has_delivered for actor in self._actors)

    def work(self) -> bool:
        """Poll each proxy once, and return whether any of them had something to do."""
        calls = [actor.pending_call for actor in self._actors if actor.pending_call]
        ready = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ())
        worked = False
        for actor in list(self._actors):
            try:
                worked |= actor.work(self._state, actor.pending_call in ready)
            except FailedError as error:
                self._actors.remove(actor)
                if not self._actors:
                    raise
                _log.warning("%s\nThe other %d go on without it.", error, len(self._actors))
        if self._placement_check.due():
            self._report_placement()
        return worked

    def close(self) -> None:
        for actor in self._actors:
            actor.detach(self._state)

    def _report_placement(self) -> None:
        """Warn when more actors are waiting for a CPU than before, and log when none are."""
        unplaced = sum(not actor.is_placed for actor in self._actors)
        if unplaced > self._unplaced:
            message = "%d of %d remote actors wait for a CPU. Add nodes, or lower --n-actors."
            _log.warning(message, unplaced, len(self._actors))
        elif self._unplaced and not unplaced:
            _log.info("All %d remote actors are placed.", len(self._actors))
        self._unplaced = unplaced
