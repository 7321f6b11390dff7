"""Moves cores from the learner to the actors, as far as the run shows that it needs."""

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
    """Only what an environment costs in a real run tells how many actors a learner needs."""

    def __init__(self, allocation: CoreAllocation, store: Store, own: Supervisor | None) -> None:
        """With no workers of its `own`, the learner only leaves cores to those that come."""
        self._allocation, self._store, self._own = allocation, store, own
        self._hired = allocation.first_actors
        self._since: Mapping[str, float] | None = None

    def look(self, seconds: Mapping[str, float], is_warm: bool) -> None:
        """`seconds` are the learner's so far: at work as "learner", and waiting for "actors"."""
        busy, waited = (seconds[name] for name in ("learner", "actors"))
        actors = set(self._store.workers(ACTOR).values())  # A relay takes one core for many.
        if self._since is None or not is_warm or len(actors) < (self._hired if self._own else 1):
            self._since = {"learner": busy, "actors": waited}
            return
        busy, waited = busy - self._since["learner"], waited - self._since["actors"]
        if busy + waited < _PERIOD_SECONDS:
            return
        self._since, waiting = None, waited / (busy + waited)
        more = self._allocation.actors(len(actors), waiting) - len(actors) if self._own else 0
        if self._own and (more := min(more, _room_for(actors))):
            self._own.spawn(Role(name=ACTOR), more)
            self._hired += more
            message = "The learner waits %.0f%% of its time, so %d more actor(s) start."
            _log.info(message, 100 * waiting, more)
        if (threads := self._allocation.threads(len(actors) + more)) != torch.get_num_threads():
            torch.set_num_threads(threads)


def _room_for(actors: Collection[int]) -> int:
    """How many more like these processes fit half of the free memory."""
    try:
        each = max(psutil.Process(pid).memory_info().rss for pid in actors)
    except psutil.Error:
        return 0
    return tightest_memory().free // (2 * max(each, 1))
