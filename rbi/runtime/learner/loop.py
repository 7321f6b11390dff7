"""The learner's one loop: read, train, evaluate, log and save, until the run ends."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass

from rbi.config.settings import RunSettings
from rbi.errors import FailedError, RbiError
from rbi.experience.chunk import Chunk
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters
from rbi.runtime.common.messages import ACTOR, ClientStats, Result
from rbi.runtime.learner.autoscaler import ActorAutoscaler
from rbi.runtime.learner.channel import LearnerChannel
from rbi.runtime.learner.checkpointer import Checkpointer
from rbi.runtime.learner.eval_scheduler import EvalScheduler
from rbi.runtime.learner.inline_evaluator import LearnerEvaluator
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.memory_guard import ReplayMemoryGuard
from rbi.runtime.learner.monitor import Monitor
from rbi.runtime.metrics.logger import MetricsLogger
from rbi.runtime.system.signals import StopRequest
from rbi.runtime.system.timers import Backoff, Every
from rbi.runtime.system.watchdog import StopInterrupt
from rbi.runtime.workers.serial import WorkerPool
from rbi.store.store import Store

_UPDATE_SECONDS, _STOP_SECONDS = 1.0, 5.5
"""After a signal, an update may go on for the first, and new replay is written until the second."""
_PLAYER_PATIENCE = 30.0
"""A waiting learner then plays a job itself, though a slow player has claimed it."""
_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class LearnerLoop:
    settings: RunSettings
    learner: Learner
    store: Store
    exchange: LearnerChannel
    metrics_logger: MetricsLogger
    evaluations: EvalScheduler
    inline_evaluator: LearnerEvaluator
    backlog: int
    """Evaluations that may wait. Beyond that, the learner pauses and helps to play them."""
    checkpointer: Checkpointer
    pool: WorkerPool
    stop: StopRequest
    deadline: float
    """When this launch's time is up, on the monotonic clock."""
    monitor: Monitor
    memory_guard: ReplayMemoryGuard | None
    autoscaler: ActorAutoscaler | None
    run_directory: RunDirectory

    def __post_init__(self) -> None:
        self._clock_offset = self.metrics_logger.period_start.seconds - time.monotonic()
        self._save_timer = Every(60 * self.settings.checkpoint.minutes)
        self._upkeep_timer, self._flush_timer = Every(0.2), Every(5.0)
        self._is_ending = False
        self._is_learning = False  # An unforeseen error then leaves the state half changed.
        self._samples_logged = 0
        self._next_evaluation = self._next_multiple(self.settings.eval.every)
        self._next_period = self._next_multiple(self.settings.log.every)

    @property
    def now(self) -> Counters:
        seconds = time.monotonic() + self._clock_offset
        return Counters(self.learner.steps, self.learner.updates, seconds)

    def run(self) -> bool:
        """True if the run finished, false if it was stopped. Either way it is saved."""
        try:
            finished = self._loop()
        except StopInterrupt:
            finished = False
        except Exception as error:
            if isinstance(error, RbiError) or not self._is_learning:
                with suppress(RbiError):
                    self._save()
            raise
        self._save()
        return finished

    def _loop(self) -> bool:
        self._open_store()
        self.pool.poll()
        backoff = Backoff()
        while self.stop.reason is None:
            if not self._is_ending and (
                self.learner.is_finished or time.monotonic() > self.deadline
            ):
                self._is_ending = True
                self._end_period()
                self._request_evaluation()
            pending = len(self.evaluations.eval_state.pending)
            if self.inline_evaluator.is_playing or pending > (
                0 if self._is_ending else self.backlog
            ):
                backoff.after(self._evaluate())
                self.monitor.spent_on("evaluation")
            elif self._is_ending:
                return True
            else:
                self._is_learning = True
                learnt, self._is_learning = self._learn(), False
                backoff.after(learnt or self.pool.work())
                self.monitor.spent_on("learner" if learnt else "actors")
            if self._upkeep_timer.due():
                self._keep_up()
        return self._is_ending and not self.evaluations.eval_state.pending

    def _learn(self) -> bool:
        learner = self.learner
        worked = self.exchange.read_chunks(self._note_chunk)
        if learner.source.can_train:
            self.metrics_logger.add_metrics(learner.step(should_stop=self._is_overdue))
            self.exchange.publish_weights()
            every = self.settings.checkpoint.updates
            if every and learner.updates % every == 0:
                self._save()
            worked = True
        if learner.wants_chunk:  # It has caught up with the steps that it has read.
            if learner.steps >= self._next_period:
                self._end_period()
            if learner.steps >= self._next_evaluation:
                self._request_evaluation()
        return worked

    def _note_chunk(self, chunk: Chunk) -> None:
        self.metrics_logger.add_chunk(chunk, self.now)
        self.monitor.count(chunk)
        if self.memory_guard:
            self.memory_guard.check(self.settings.steps - self.learner.steps)

    def _request_evaluation(self) -> None:
        now = self.now
        self._next_evaluation = self._next_multiple(self.settings.eval.every)
        if not self.evaluations.covers(now):
            self.evaluations.request(now, self.checkpointer.snapshot())
            self.metrics_logger.add_histograms(self.learner.trainer.weights(), now)

    def _evaluate(self) -> bool:
        overdue = time.monotonic() > self.evaluations.last_news + _PLAYER_PATIENCE
        worked = self.inline_evaluator.work(even_if_claimed=overdue)
        if not self.inline_evaluator.is_playing:
            self._read_reports()
        return worked

    def _end_period(self) -> None:
        now, then = self.now, self.metrics_logger.period_start
        self._next_period = self._next_multiple(self.settings.log.every)
        if steps := now.step - then.step:
            seconds = now.seconds - then.seconds
            gauges = {
                "speed/steps_per_second": steps / seconds,
                "speed/updates_per_second": (now.updates - then.updates) / seconds,
                "replay/ratio": (self.learner.samples - self._samples_logged) / steps,
                "actors/count": len(self.store.workers(ACTOR)),
            }
            self.metrics_logger.end_period(now, gauges | self.learner.gauges())
            self._samples_logged = self.learner.samples

    def _keep_up(self) -> None:
        if not self.store.is_intact:
            _log.warning("The store %s was wiped or altered. It is made again.", self.store.path)
            self._open_store()
        self.pool.poll()
        self._read_reports()
        self.monitor.report(self.now, self.deadline, self.metrics_logger.recent_score)
        if self.autoscaler:
            self.autoscaler.look(self.monitor.seconds, self.learner.source.is_warm)
        if self.run_directory.take_stop_request():
            self.stop.request("`rbi stop`")
        if self._flush_timer.due():
            self.metrics_logger.flush()
        if self._save_timer.due():
            self._save()

    def _open_store(self) -> None:
        self.exchange.open()
        self.evaluations.post_all()

    def _read_reports(self) -> None:
        all_played = not self.store.waiting("jobs")  # A player reports before it removes its job.
        for report in self.exchange.reports():
            if isinstance(report, Result):
                if (high_score := self.evaluations.receive(report)) is not None:
                    self.learner.high_score = high_score
            elif isinstance(report, ClientStats):
                self.metrics_logger.add_client_stats(report, self.now)
            elif self.store.workers(ACTOR):
                _log.warning("Training goes on without one launcher's actors. %s", report.text)
            else:
                raise FailedError(report.text)
        if all_played:  # Whatever is still pending has lost its job or its report.
            self.evaluations.post_all()

    def _save(self) -> None:
        def deadline() -> float:
            return self.stop.since + _STOP_SECONDS if self.stop.reason else math.inf

        self.checkpointer.save(
            self.now, self.evaluations.eval_state, self.metrics_logger.settle(), deadline
        )
        self.metrics_logger.commit()
        self._save_timer.restart()

    def _is_overdue(self) -> bool:
        return bool(self.stop.reason) and time.monotonic() > self.stop.since + _UPDATE_SECONDS

    def _next_multiple(self, period: int) -> int:
        return (self.learner.steps // period + 1) * period
