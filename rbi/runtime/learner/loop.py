"""The learner's main loop: receive, update, publish, log, evaluate and save."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass

from rbi.config.settings import RunSettings
from rbi.errors import DamagedError, FailedError, RbiError
from rbi.experience.chunk import Chunk
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters
from rbi.runtime.common.messages import ACTOR, ClientStats, JobProgress, Result
from rbi.runtime.common.quotas import Quotas
from rbi.runtime.learner.autoscaler import ActorAutoscaler
from rbi.runtime.learner.channel import LearnerChannel
from rbi.runtime.learner.checkpointer import Checkpointer
from rbi.runtime.learner.eval_scheduler import EvalScheduler
from rbi.runtime.learner.hooks import Hooks
from rbi.runtime.learner.inline_evaluator import LearnerEvaluator
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.memory_guard import LearnerLeakGuard, ReplayMemoryGuard
from rbi.runtime.learner.monitor import Monitor
from rbi.runtime.metrics.logger import MetricsLogger
from rbi.runtime.system.signals import StopRequest
from rbi.runtime.system.timers import Backoff, Every
from rbi.runtime.system.watchdog import StopInterrupt
from rbi.runtime.workers.serial import WorkerPool
from rbi.store.store import Store

_UPDATE_SECONDS = 1.0
"""After a request to stop, an update of several gradient steps may go on for this long."""
_SAVE_SECONDS = 5.5
"""The replay buffer's new chunks are written until this long after a request to stop."""
_TAKEOVER_SECONDS = 30.0
"""Seconds without an evaluator's report before a waiting learner takes over its evaluation."""
_WARMUP_PUBLICATIONS = 20
_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class LearnerLoop:
    """Drives the learner and its parts, in one thread, until the run finishes or is stopped."""

    settings: RunSettings
    learner: Learner
    store: Store
    channel: LearnerChannel
    quotas: Quotas | None
    """For on-policy actors, which get every update's weights and send only what is asked for."""
    metrics_logger: MetricsLogger
    evaluations: EvalScheduler
    inline_evaluator: LearnerEvaluator
    backlog: int
    """Evaluations that may be pending. Beyond that, the learner pauses and helps with them."""
    checkpointer: Checkpointer
    pool: WorkerPool
    stop: StopRequest
    deadline: float
    """When this launch's time is up, on the monotonic clock."""
    monitor: Monitor
    memory_guard: ReplayMemoryGuard | None
    autoscaler: ActorAutoscaler | None
    run_directory: RunDirectory
    hooks: Hooks

    def __post_init__(self) -> None:
        self._clock_offset = self.metrics_logger.period_start.seconds - time.monotonic()
        self._save_timer = Every(60 * self.settings.checkpoint.minutes)
        self._upkeep_timer, self._flush_timer = Every(0.2), Every(5.0)
        self._leak_guard = LearnerLeakGuard(self.learner.source.replay)
        self._published = self.learner.progress
        self._published_changes = 0  # Of the curriculum.
        self._is_ending = False
        self._is_training = False  # An unexpected error then leaves the state half changed.
        self._samples_logged = 0
        self._next_evaluation = self._next_multiple(self.settings.eval.every)
        self._next_log = self._next_multiple(self.settings.log.every)

    def run(self) -> bool:
        """Return true if the run finished, and false if it was stopped. Either way it is saved."""
        try:
            finished = self._loop()
        except StopInterrupt:
            finished = False
        except Exception as error:
            if isinstance(error, RbiError) or not self._is_training:
                with suppress(RbiError):
                    self._save()
            raise
        self._end(finished)
        return finished

    def _loop(self) -> bool:
        self._open_store()
        if self.settings.eval.at_start and not self.learner.steps:
            self._request_evaluation()
        self.pool.poll()
        backoff = Backoff()
        while self.stop.reason is None:
            if not self._is_ending and (
                self.learner.is_finished or time.monotonic() > self.deadline
            ):
                self._is_ending = True
                self._log_metrics()
                self._request_evaluation()
            pending = len(self.evaluations.eval_state.pending)
            if self.inline_evaluator.is_busy or pending > (0 if self._is_ending else self.backlog):
                backoff.after(self._help_evaluate())
                self.monitor.spent_on("evaluation")
            elif self._is_ending:
                return True
            elif self.learner.is_compiling:
                backoff.after(False)
                self.monitor.spent_on("learner")
            else:
                worked = self._train()
                backoff.after(worked or self.pool.work())
                self.monitor.spent_on("learner" if worked else "actors")
            if self._upkeep_timer.due():
                self._upkeep()
        return self._is_ending and not self.evaluations.eval_state.pending

    def _train(self) -> bool:
        """Receive, update, publish, log and evaluate, as each is due. False if none was."""
        learner, self._is_training = self.learner, True
        received = learner.wants_chunk and self._receive()
        if updated := learner.source.can_train:
            metrics = learner.step(should_stop=self._is_overdue)
            self.metrics_logger.add_metrics(metrics)
            self.hooks.on_update(metrics)
            self._publish()
            if (every := self.settings.checkpoint.updates) and learner.updates % every == 0:
                self._save()
        if learner.wants_chunk:  # The updates have caught up with the steps received.
            if learner.steps >= self._next_log:
                self._log_metrics()
            if learner.steps >= self._next_evaluation:
                self._request_evaluation()
        self._is_training = False
        return received or updated

    def _receive(self) -> bool:
        """Give the learner the unread chunks that it wants. False if there was none."""
        names = self.channel.unread_chunks()
        if not names:
            if self.quotas:
                self.quotas.drop_stragglers(time.monotonic())
                self._publish()
            return False
        while names and self.learner.wants_chunk:
            name = names.popleft()
            try:
                if (chunk := self.channel.read_chunk(name)) is not None:
                    self._add_chunk(chunk, self.store.sent_at(name))
            except DamagedError as error:
                _log.warning("The chunk %s is left out: %s.", name, error)
            self._publish()  # First, so that the actor starts its next chunk with new weights.
            self.channel.discard_chunk(name)
        return True

    def _add_chunk(self, chunk: Chunk, sent_at: float) -> None:
        taken = self.learner.add_chunk(chunk)
        self.metrics_logger.add_chunk(taken, self.now())
        self.hooks.on_episodes(taken.origin.actor, taken.episodes)
        self.monitor.count(taken)
        if opponents := self.evaluations.opponents:
            self.metrics_logger.add_metrics(opponents.note(taken.episodes))
        if self.memory_guard:
            self.memory_guard.check(self.settings.steps - self.learner.steps)
        if self.quotas and chunk.steps:
            self.quotas.receive(chunk, sent_at)

    def _publish(self) -> None:
        """Publish the weights if they are due, and then the quotas for those weights."""
        source, now, then = self.learner.source, self.learner.progress, self._published
        every = 1 if self.quotas else self.settings.learner.publish_every
        # The normalisers and the schedules change during the warm-up too.
        warming_up = not source.is_warm or now.updates == 0
        changes = self.learner.curriculum.changes
        if (
            now.updates >= then.updates + every
            or (warming_up and now.steps > then.steps + source.warmup // _WARMUP_PUBLICATIONS)
            or changes > self._published_changes
        ):
            self.channel.publish_weights(self._weights())
            self._published, self._published_changes = now, changes
        if self.quotas:
            self.quotas.grant(source.fresh_steps, time.monotonic())
            self.channel.publish_quotas(self.quotas.encode())

    def _weights(self) -> bytes:
        """Return the weights for the actors, with their opponent in self-play."""
        pool = self.evaluations.opponents
        return self.learner.weights(pool.opponent(self.learner.steps) if pool else None)

    def _log_metrics(self) -> None:
        """End the logging period, and write its row of each metric."""
        now, then = self.now(), self.metrics_logger.period_start
        self._next_log = self._next_multiple(self.settings.log.every)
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

    def _request_evaluation(self) -> None:
        """Take a snapshot of the weights, and queue its evaluation."""
        now = self.now()
        self._next_evaluation = self._next_multiple(self.settings.eval.every)
        if not self.evaluations.covers(now):
            self.evaluations.request(now, self.run_directory.change(self.checkpointer.snapshot))
            self.metrics_logger.add_histograms(self.learner.trainer.weights(), now)

    def _help_evaluate(self) -> bool:
        """Do a little of a pending evaluation in this process. False if there was none to take."""
        overdue = time.monotonic() > self.evaluations.last_activity + _TAKEOVER_SECONDS
        worked = self.inline_evaluator.work(even_if_claimed=overdue)
        if not self.inline_evaluator.is_busy:
            self._read_reports()
        return worked

    def _end(self, finished: bool) -> None:
        """Write the last checkpoint, and another if the hooks have then changed what it holds."""
        before = self.metrics_logger.single_rows, self.learner.curriculum.changes
        self._save()
        self.hooks.on_end(finished)
        if (self.metrics_logger.single_rows, self.learner.curriculum.changes) != before:
            self._write_checkpoint()

    def _save(self) -> None:
        self._write_checkpoint()
        self.hooks.on_checkpoint()

    def _write_checkpoint(self) -> None:
        """Write a checkpoint. After a request to stop, the replay buffer gets limited time."""

        def deadline() -> float:
            return self.stop.since + _SAVE_SECONDS if self.stop.reason else math.inf

        def write() -> None:
            log_sizes = self.metrics_logger.sync()
            self.checkpointer.save(self.now(), self.evaluations.eval_state, log_sizes, deadline)

        self.run_directory.change(write)
        self.metrics_logger.commit()
        self._save_timer.restart()

    def _upkeep(self) -> None:
        """Look after the store, the workers, the status and the timers, a few times a second."""
        run = self.run_directory
        if run.change(run.take_stop_request):
            self.stop.request("`rbi stop`")
        if run.was_moved:  # The workers know the run by its old path.
            self.stop.request("the move of its directory")
            return
        if not self.store.is_intact:
            _log.warning("The store %s was wiped or altered. It is made again.", self.store.path)
            self._open_store()
        self.pool.poll()
        self._leak_guard.check()
        self._read_reports()
        score, evaluation = self.metrics_logger.recent_score, self.evaluations.progress
        self.monitor.report(self.now(), self.deadline, score, evaluation)
        if self.autoscaler:
            self.autoscaler.update(self.monitor.seconds, self.learner.source.is_warm)
        if self._flush_timer.due():
            run.change(self.metrics_logger.flush)
        if self._save_timer.due():
            self._save()

    def _read_reports(self) -> None:
        """Take in evaluation results, thin clients' statistics and launchers' failures."""
        no_jobs = not self.store.waiting("jobs")  # An evaluator reports before it removes its job.
        for report in self.channel.reports():
            if isinstance(report, Result):
                if (high_score := self.evaluations.receive(report)) is not None:
                    self.learner.high_score = high_score
            elif isinstance(report, JobProgress):
                self.evaluations.note(report)
            elif isinstance(report, ClientStats):
                self.metrics_logger.add_client_stats(report, self.now())
                for actor, episode in report.episodes:
                    self.hooks.on_episodes(actor, [episode])
            elif self.store.workers(ACTOR):
                _log.warning("Training goes on without one launcher's actors. %s", report.text)
            else:
                raise FailedError(report.text)
        if no_jobs:  # Whatever is still pending has lost its job or its report.
            self.evaluations.send_jobs()

    def _open_store(self) -> None:
        self.channel.open(self._weights())
        self.evaluations.send_jobs()

    def now(self) -> Counters:
        """Return how far the run has come."""
        seconds = time.monotonic() + self._clock_offset
        return Counters(self.learner.steps, self.learner.updates, seconds)

    def _is_overdue(self) -> bool:
        return bool(self.stop.reason) and time.monotonic() > self.stop.since + _UPDATE_SECONDS

    def _next_multiple(self, period: int) -> int:
        return (self.learner.steps // period + 1) * period
