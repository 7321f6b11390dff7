"""The learner's side of evaluation: it queues snapshots, and logs their scores in order."""

import logging
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from rbi.config.settings import RunSettings
from rbi.errors import DamagedError
from rbi.interfaces import BEHAVIOURAL
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters, EvalSnapshot, EvalState
from rbi.runs.packing import read_packed
from rbi.runs.run import Evaluation
from rbi.runtime.common.messages import POOL, Job, JobProgress, Result
from rbi.runtime.learner.opponent_pool import OpponentPool
from rbi.runtime.metrics.logger import MetricsLogger
from rbi.store.store import Store
from rbi.text import as_score

_HIGH_PERCENTILE = 90
_LONG_SECONDS = 120.0
"""The first evaluation that takes longer than this gets a warning."""
_log = logging.getLogger(__name__)


class EvalScheduler:
    """Sends a job for each snapshot and mode to the evaluators, and gathers their results.

    The snapshots wait on disk, so no evaluation is lost to a stop or to a wiped store.
    """

    def __init__(
        self,
        eval_state: EvalState,
        settings: RunSettings,
        modes: Sequence[str],
        store: Store,
        metrics_logger: MetricsLogger,
        on_evaluation: Callable[[Evaluation], None],
        opponents: OpponentPool | None = None,
    ) -> None:
        self.eval_state = eval_state
        self.last_activity = time.monotonic()
        self._modes, self._store, self._metrics_logger = modes, store, metrics_logger
        self._on_evaluation, self.opponents = on_evaluation, opponents
        snapshots = settings.checkpoint.snapshots
        self._keep_every = max(settings.steps // snapshots, 1) if snapshots else math.inf
        self._results: dict[tuple[str, str], Result] = {}
        self._settings, self._has_warned = settings.eval, False
        self._progress: dict[str, JobProgress] = {}

    @property
    def progress(self) -> str | None:
        """How far the oldest pending evaluation has come, in words, if it has taken a while."""
        pending = self.eval_state.pending
        if not (report := self._progress.get(pending[0].snapshot) if pending else None):
            return None
        return self._in_words(report)

    def note(self, report: JobProgress) -> None:
        """Take in an evaluator's progress, and warn once if an evaluation takes long."""
        self.last_activity = time.monotonic()
        pending = {evaluation.snapshot for evaluation in self.eval_state.pending}
        latest = self._progress | {report.job.snapshot: report}
        self._progress = {snapshot: one for snapshot, one in latest.items() if snapshot in pending}
        if report.seconds > _LONG_SECONDS and not self._has_warned:
            self._has_warned = True
            _log.warning(
                f"The evaluation at {report.job.step:,} steps has taken {report.seconds:.0f} s so "
                f"far, with {self._in_words(report)}. To shorten it, resume with a lower "
                f"eval.max_frames (now {self._settings.max_frames:,}) or eval.episodes."
            )

    def covers(self, moment: Counters) -> bool:
        """Return whether the weights of this step and update have been queued already."""
        newest = [self.eval_state.last, *self.eval_state.pending][-1]
        return newest is not None and newest.moment[:2] == moment[:2]

    def request(self, moment: Counters, snapshot: str) -> None:
        """Queue an evaluation. Keep the first snapshot of each interval of steps / snapshots."""
        kept, period = self.eval_state.kept, self._keep_every
        if moment.step // period > (kept[-1].moment.step if kept else 0) // period:
            kept.append(EvalSnapshot(moment=moment, snapshot=snapshot))
        newest_first = self.eval_state.pool[::-1]
        evaluation = EvalSnapshot(moment=moment, snapshot=snapshot, opponents=newest_first)
        self.eval_state.pending.append(evaluation)
        self._send_jobs_for(evaluation)

    def drop_damaged(self, run: RunDirectory) -> None:
        """Drop the pending evaluations whose snapshots can't be read."""
        for evaluation in list(self.eval_state.pending):
            try:
                read_packed(run.snapshots / evaluation.snapshot)
            except DamagedError as error:
                _log.warning("%s. Its evaluation is left out.", error)
                self.eval_state.pending.remove(evaluation)

    def send_jobs(self) -> None:
        """Send the jobs of all pending evaluations, to a store that has none."""
        for evaluation in self.eval_state.pending:
            self._send_jobs_for(evaluation)

    def receive(self, result: Result) -> float | None:
        """Log every evaluation that is now complete. Return the newest one's high score."""
        eval_state, high_score = self.eval_state, None
        self.last_activity = time.monotonic()
        if not result.episodes:  # No thin client has finished one yet.
            unscored = result.job.snapshot
            eval_state.pending = [one for one in eval_state.pending if one.snapshot != unscored]
        if any(result.job.snapshot == evaluation.snapshot for evaluation in eval_state.pending):
            self._results[result.job.snapshot, result.job.mode] = result
        while eval_state.pending and not self._missing_modes(eval_state.pending[0]):
            evaluation = eval_state.last = eval_state.pending.pop(0)
            modes = self._modes_of(evaluation)
            results = [self._results.pop((evaluation.snapshot, mode)) for mode in modes]
            evaluation.means = {one.job.mode: float(np.mean(one.scores)) for one in results}
            best = eval_state.best
            if best is None or best.moment.step == 0 or evaluation.score >= best.score:
                eval_state.best = evaluation
            for one in results:
                self._metrics_logger.add_result(one, evaluation.moment)
            self._metrics_logger.log_eval_score(evaluation.score, evaluation.moment)
            scores = "; ".join(map(describe_result, results))
            if BEHAVIOURAL in evaluation.means:
                gain = evaluation.score - evaluation.means[BEHAVIOURAL]
                self._metrics_logger.add_single("step/evaluated_gain", gain, evaluation.moment)
                scores += f"; gain {as_score(gain, '+')}"
            if self.opponents:
                scores += self._add_to_pool(self.opponents, evaluation, results)
            _log.info("Evaluation at %s steps: %s", f"{evaluation.moment.step:,}", scores)
            if evaluation.moment.step:  # The one at the start is for curves, and steers nothing.
                high_score = float(np.percentile(results[0].scores, _HIGH_PERCENTILE))
                by_mode = {one.job.mode: one.scores for one in results}
                self._on_evaluation(Evaluation(*evaluation.moment, evaluation.score, by_mode))
        return high_score

    def _add_to_pool(
        self, pool: OpponentPool, evaluation: EvalSnapshot, results: Sequence[Result]
    ) -> str:
        """Rate a finished evaluation and log that. Return the words to add to its scores."""
        against_pool = results[-1].episodes if evaluation.opponents else []
        metrics = pool.add(evaluation, results[0].episodes, against_pool)
        for name, value in metrics.items():
            self._metrics_logger.add_single(name, value, evaluation.moment)
        wins, losses = metrics["self_play/win_rate"], metrics["self_play/loss_rate"]
        return f"; wins {wins:.0%}, loses {losses:.0%}; rating {metrics['self_play/rating']:.0f}"

    def _modes_of(self, evaluation: EvalSnapshot) -> list[str]:
        return [*self._modes, *[POOL] * bool(evaluation.opponents)]

    def _in_words(self, report: JobProgress) -> str:
        ended = f"{report.episodes} of {self._settings.episodes} episodes done"
        return f"{ended} and the next at step {report.steps:,}"

    def _missing_modes(self, evaluation: EvalSnapshot) -> list[str]:
        modes = self._modes_of(evaluation)
        return [mode for mode in modes if (evaluation.snapshot, mode) not in self._results]

    def _send_jobs_for(self, evaluation: EvalSnapshot) -> None:
        self.last_activity = time.monotonic()
        for mode in self._missing_modes(evaluation):
            job = Job(step=evaluation.moment.step, snapshot=evaluation.snapshot, mode=mode)
            job.opponents = [member.snapshot for member in evaluation.opponents if mode == POOL]
            self._store.send("jobs", job.encode())


def describe_result(result: Result) -> str:
    """Return a mode's name with the mean and deviation of its scores."""
    mean, deviation = float(np.mean(result.scores)), float(np.std(result.scores))
    return f"{result.job.mode} {as_score(mean)} ± {as_score(deviation)}"
