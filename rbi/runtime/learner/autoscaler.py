"""Starts more actors, and gives them the learner's cores, while the learner waits for them."""

import logging
from collections.abc import Collection, Mapping

import psutil
import torch

from rbi.runtime.common.messages import ACTOR, Role
from rbi.runtime.learner.core_allocation import CoreAllocation
from rbi.runtime.system.resources import tightest_memory
from rbi.runtime.workers.supervisor import Supervisor
from rbi.store.store import Store

_PERIOD_SECONDS = 10.0
_log = logging.getLogger(__name__)


class ActorAutoscaler:
    """Scales by measured waiting, since only a real run shows what an environment costs."""

    def __init__(
        self, allocation: CoreAllocation, store: Store, supervisor: Supervisor | None
    ) -> None:
        """Without a `supervisor`, the learner only leaves cores to the actors that join it."""
        self._allocation, self._store, self._supervisor = allocation, store, supervisor
        self._started = allocation.first_actors
        self._since: Mapping[str, float] | None = None

    def update(self, seconds: Mapping[str, float], is_warm: bool) -> None:
        """Scale, if a period has passed. `seconds` are the totals of `Monitor.seconds`."""
        busy, waited = (seconds[name] for name in ("learner", "actors"))
        actors = set(self._store.workers(ACTOR).values())  # A relay takes one core for many.
        if (
            self._since is None
            or not is_warm
            or len(actors) < (self._started if self._supervisor else 1)
        ):
            self._since = {"learner": busy, "actors": waited}
            return
        busy, waited = busy - self._since["learner"], waited - self._since["actors"]
        if busy + waited < _PERIOD_SECONDS:
            return
        self._since, waiting = None, waited / (busy + waited)
        more = (
            self._allocation.actors(len(actors), waiting) - len(actors) if self._supervisor else 0
        )
        if self._supervisor and (more := min(more, _room_for(actors))):
            self._supervisor.spawn(Role(name=ACTOR), more)
            self._started += more
            message = "The learner waits %.0f%% of its time, so %d more actor(s) start."
            _log.info(message, 100 * waiting, more)
        if (threads := self._allocation.threads(len(actors) + more)) != torch.get_num_threads():
            torch.set_num_threads(threads)


def _room_for(actors: Collection[int]) -> int:
    """Return how many more processes like these would fit half of the free memory."""
    try:
        each = max(psutil.Process(pid).memory_info().rss for pid in actors)
    except psutil.Error:
        return 0
    return tightest_memory().free // (2 * max(each, 1))
