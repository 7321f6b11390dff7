"""The learner's one loop: read, train, evaluate, log and save, until the run ends."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from rbi.config.settings import RunSettings
from rbi.errors import FailedError, RbiError
from rbi.experience.chunk import Chunk
from rbi.runs.manifest import Moment
from rbi.runtime.crew import Crew
from rbi.runtime.evaluations import Evaluations
from rbi.runtime.evaluator_worker import EvaluatorWorker
from rbi.runtime.exchange import Exchange
from rbi.runtime.journal import Journal
from rbi.runtime.learner import Learner
from rbi.runtime.messages import ACTOR, Failure
from rbi.runtime.saving import Saver
from rbi.runtime.signals import StopRequest
from rbi.runtime.status import Speedometer, Status
from rbi.runtime.waiting import Backoff, Every
from rbi.store.mailbox import Mailbox

_STOP_SECONDS = 6.0
"""After a signal, new replay is written for this long."""
_PLAYER_PATIENCE = 30.0
"""A waiting learner then plays a job itself, though a slow player has claimed it."""
_LONELY_SECONDS = 3.0
_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Training:
    settings: RunSettings
    learner: Learner
    mailbox: Mailbox
    exchange: Exchange
    journal: Journal
    evaluations: Evaluations
    own_player: EvaluatorWorker
    backlog: int
    """Evaluations that may wait. Beyond that, the learner pauses and helps to play them."""
    saver: Saver
    crew: Crew
    stop: StopRequest
    deadline: float
    """When this launch's time is up, on the monotonic clock."""
    show: Callable[[Status], None]
    no_actors_advice: str | None

    def __post_init__(self) -> None:
        self._clock_offset = self.journal.period_start.seconds - time.monotonic()
        self._save_timer = Every(60 * self.settings.checkpoint.minutes)
        self._upkeep_timer, self._flush_timer = Every(0.2), Every(5.0)
        self._speedometer = Speedometer()
        self._last_company = time.monotonic()
        self._is_lonely = self._is_ending = False
        self._samples_logged = 0
        self._next_evaluation = self._next_multiple(self.settings.eval.every)
        self._next_period = self._next_multiple(self.settings.log.every)

    @property
    def now(self) -> Moment:
        seconds = time.monotonic() + self._clock_offset
        return Moment(self.learner.steps, self.learner.updates, seconds)

    def run(self) -> bool:
        """True if the run finished, false if it was stopped. Either way it is saved."""
        try:
            finished = self._loop()
        except Exception as error:
            # After an unforeseen error, the state in memory may be half-way through a change.
            if isinstance(error, RbiError):
                with suppress(RbiError):
                    self._save()
            raise
        self._save()
        return finished

    def _loop(self) -> bool:
        self._open_store()
        self.crew.tend()
        backoff = Backoff()
        while self.stop.reason is None:
            if not self._is_ending and (
                self.learner.is_finished or time.monotonic() > self.deadline
            ):
                self._is_ending = True
                self._end_period()
                self._request_evaluation()
            pending = len(self.evaluations.standing.pending)
            if self.own_player.is_playing or pending > (0 if self._is_ending else self.backlog):
                backoff.after(self._evaluate())
            elif self._is_ending:
                self._show_status()
                return True
            else:
                backoff.after(self._learn() or self.crew.work())
            if self._upkeep_timer.due():
                self._keep_up()
        return self._is_ending and not self.evaluations.standing.pending

    def _learn(self) -> bool:
        learner = self.learner
        worked = self.exchange.read_chunks(self._note_chunk)
        if learner.feed.can_train:
            self.journal.add_metrics(learner.train())
            self.exchange.keep_actors_informed()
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
        self.journal.add_chunk(chunk, self.now)

    def _request_evaluation(self) -> None:
        now = self.now
        self._next_evaluation = self._next_multiple(self.settings.eval.every)
        if not self.evaluations.covers(now):
            self.evaluations.request(now, self.saver.snapshot())
            self.journal.add_histograms(self.learner.trainer.weights(), now)

    def _evaluate(self) -> bool:
        overdue = time.monotonic() > self.evaluations.last_news + _PLAYER_PATIENCE
        worked = self.own_player.work(even_if_claimed=overdue)
        if not self.own_player.is_playing:
            self._read_reports()
        return worked

    def _end_period(self) -> None:
        now, then = self.now, self.journal.period_start
        self._next_period = self._next_multiple(self.settings.log.every)
        if steps := now.step - then.step:
            seconds = now.seconds - then.seconds
            gauges = {
                "speed/steps_per_second": steps / seconds,
                "speed/updates_per_second": (now.updates - then.updates) / seconds,
                "replay/ratio": (self.learner.samples - self._samples_logged) / steps,
                "actors/count": self.mailbox.count_workers(ACTOR),
            }
            self.journal.end_period(now, gauges | self.learner.feed.gauges())
            self._samples_logged = self.learner.samples

    def _keep_up(self) -> None:
        if not self.mailbox.is_intact:
            _log.warning("The store %s was wiped. It is made again.", self.mailbox.path)
            self._open_store()
        self.crew.tend()
        self._read_reports()
        self._look_for_actors()
        self._show_status()
        if self._flush_timer.due():
            self.journal.flush()
        if self._save_timer.due():
            self._save()

    def _open_store(self) -> None:
        self.exchange.open()
        self.evaluations.post_all()

    def _read_reports(self) -> None:
        for report in self.exchange.reports():
            if not isinstance(report, Failure):
                if (high_score := self.evaluations.receive(report)) is not None:
                    self.learner.high_score = high_score
            elif self.mailbox.count_workers(ACTOR):
                _log.warning("Training goes on without one launcher's actors. %s", report.text)
            else:
                raise FailedError(report.text)

    def _look_for_actors(self) -> None:
        if self.no_actors_advice is None or self._is_ending:
            return
        if self.mailbox.count_workers(ACTOR):
            self._last_company, self._is_lonely = time.monotonic(), False
        elif not self._is_lonely and time.monotonic() > self._last_company + _LONELY_SECONDS:
            self._is_lonely = True
            _log.info("Waiting for actors. %s", self.no_actors_advice)

    def _show_status(self) -> None:
        learner, last = self.learner, self.evaluations.standing.last
        fraction = learner.progress.fraction
        speed, seconds_left = self._speedometer.read(learner.steps, fraction)
        if self.deadline < math.inf:
            seconds_left = min(seconds_left or math.inf, max(self.deadline - time.monotonic(), 0))
        if self._is_ending or self.own_player.is_playing:
            phase = "evaluating"
        elif self._is_lonely:
            phase = "waiting for actors"
        else:
            phase = "training" if learner.feed.is_warm else "warming up"
        scores = (self.journal.recent_score, last.score if last else None)
        self.show(Status(self.now, fraction, phase, speed, seconds_left, *scores))

    def _save(self) -> None:
        def out_of_time() -> bool:
            return bool(self.stop.reason) and time.monotonic() > self.stop.since + _STOP_SECONDS

        self.saver.save(self.now, self.evaluations.standing, self.journal.settle(), out_of_time)
        self._save_timer.restart()

    def _next_multiple(self, period: int) -> int:
        return (self.learner.steps // period + 1) * period
