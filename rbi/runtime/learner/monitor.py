"""Measures the learner's loop, and reports its progress to the terminal and to `rbi status`."""

import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Literal

from rbi.experience.chunk import Chunk
from rbi.runs.live_status import LiveStatus, Process
from rbi.runs.manifest import Counters, EvalState
from rbi.runtime.common.messages import ACTOR, EVALUATOR
from rbi.runtime.learner.learner import Learner
from rbi.runtime.metrics.status import Speedometer, Status
from rbi.runtime.system.timers import Every
from rbi.store.store import Store

Activity = Literal["learner", "actors", "evaluation"]

_ADVISE_SECONDS = 3.0
"""After this long without actors, the user is told how to add some."""
_BOTTLENECK_FRACTION = 0.25
"""Whatever the learner waits for during this fraction of its time counts as the bottleneck."""
_log = logging.getLogger(__name__)


class Monitor:
    """Keeps account of where the learner's time goes, and of each actor's speed."""

    def __init__(
        self,
        learner: Learner,
        eval_state: EvalState,
        store: Store,
        on_status: Callable[[Status], None],
        no_actors_advice: str | None,
    ) -> None:
        self._learner, self._eval_state, self._store = learner, eval_state, store
        self._on_status, self._advice = on_status, no_actors_advice
        self._speedometer, self._publish_timer = Speedometer(), Every(1.0)
        self._last_spent = time.monotonic()
        self._activity: Activity = "actors"
        self._advise_at = self._last_spent + _ADVISE_SECONDS  # Minus infinity once that is said.

    def spent_on(self, activity: Activity) -> None:
        """Count the time since the last call as the learner's work, or as what it waited for."""
        now = time.monotonic()
        self._speedometer.totals[activity] += now - self._last_spent
        self._last_spent, self._activity = now, activity

    @property
    def seconds(self) -> Mapping[str, float]:
        """The time spent on each activity so far."""
        return self._speedometer.totals

    def count(self, chunk: Chunk) -> None:
        """Count a chunk's steps towards its actor's speed."""
        self._speedometer.totals[f"{ACTOR} {chunk.origin.actor}"] += chunk.steps

    def report(
        self, now: Counters, deadline: float, training_score: float | None, evaluation: str | None
    ) -> None:
        """Pass the status to the terminal, and once a second to the store."""
        fraction, last = self._learner.progress.fraction, self._eval_state.last
        self._speedometer.totals.update(steps=now.step, updates=now.updates, fraction=fraction)
        rates = self._speedometer.read()
        left = (1 - fraction) / rates["fraction"] if rates["fraction"] else math.inf
        left = max(min(left, deadline - time.monotonic()), 0)
        if self._activity == "evaluation":  # Nothing tells when an episode will end.
            left = math.inf
        status = Status(
            moment=now,
            fraction=fraction,
            phase=self._phase(),
            speed=rates["steps"],
            seconds_left=left if left < math.inf else None,
            training_score=training_score,
            evaluation_score=last.score if last else None,
            evaluation=evaluation,
        )
        self._on_status(status)
        if self._publish_timer.due():
            self._store.put("status", self._live_status(status, rates).model_dump_json().encode())

    def _phase(self) -> str:
        if self._activity == "evaluation":
            return "evaluating"
        if self._advice is None or self._store.workers(ACTOR):
            self._advise_at = time.monotonic() + _ADVISE_SECONDS
        elif time.monotonic() > self._advise_at:
            if self._advise_at > -math.inf:
                _log.info("Waiting for actors. %s", self._advice)
            self._advise_at = -math.inf
            return "waiting for actors"
        return "training" if self._learner.source.is_warm else "warming up"

    def _live_status(self, status: Status, rates: defaultdict[str, float]) -> LiveStatus:
        speeds = {"steps_per_second": status.speed, "updates_per_second": rates["updates"]}
        processes = [Process(role="learner", number=0, pid=os.getpid(), **speeds)]
        for role in (ACTOR, EVALUATOR):
            for number, pid in self._store.workers(role).items():
                speed = rates[f"{role} {number}"] if role == ACTOR else None
                processes.append(Process(role=role, number=number, pid=pid, steps_per_second=speed))
        waits: dict[Activity, float] = {
            "actors": rates["actors"],
            "evaluation": rates["evaluation"],
        }
        if not status.speed:
            waits = {"evaluation" if self._activity == "evaluation" else "actors": 1.0}
        longest, best = max(waits, key=waits.__getitem__), self._eval_state.best
        return LiveStatus(
            steps=status.moment.step,
            phase=status.phase,
            seconds_left=status.seconds_left,
            score=status.evaluation_score,
            best_score=best.score if best else None,
            learner_waiting=min(sum(waits.values()), 1.0),
            bottleneck=longest if waits[longest] >= _BOTTLENECK_FRACTION else "learner",
            processes=processes,
            evaluation=status.evaluation,
        )
