"""The evaluator worker, which claims jobs from the store and reports their scores."""

import time
from typing import TYPE_CHECKING

from rbi.runs.directory import RunDirectory
from rbi.runs.packing import read_packed
from rbi.runtime.common.messages import Job, JobProgress, Result, Session
from rbi.runtime.system.timers import Every
from rbi.store.store import Slot, Store

if TYPE_CHECKING:
    from rbi.runtime.evaluation.evaluator import Evaluator

_RETRY_SEED_OFFSET = 2**50
"""Added to a job's seed key for each retry. It is far above any step count."""
_PROGRESS_SECONDS = 2.0


class EvaluatorWorker:
    """Runs evaluation jobs, one at a time. The learner also uses one to evaluate by itself."""

    def __init__(self, store: Store, session: Session, run: RunDirectory) -> None:
        self._store, self._session, self._run = store, session, run
        self._current: tuple[str, Job, Evaluator] | None = None
        self._claim: Slot | None = None
        self._started, self._progress_timer = 0.0, Every(_PROGRESS_SECONDS)
        self.has_delivered = False

    @property
    def is_busy(self) -> bool:
        """Whether a job is in progress."""
        return self._current is not None

    def work(self, even_if_claimed: bool = False) -> bool:
        """Start the oldest unclaimed job, or advance the current one by a step.

        With `even_if_claimed`, a job that another evaluator has claimed may be started too. Return
        False if there is no job.
        """
        if self._current is None:
            return any(
                self._start_job(name, even_if_claimed) for name in self._store.waiting("jobs")
            )
        name, job, evaluator = self._current
        if not self._store.holds("jobs", name):  # Another evaluator finished it first.
            self.close()
        elif not evaluator.step():
            self._store.send("reports", Result(job=job, episodes=evaluator.episodes).encode())
            self._store.discard("jobs", name)
            self.has_delivered = True
            self.close()
        elif self._progress_timer.due():
            seconds, ended = time.monotonic() - self._started, evaluator.ended
            progress = JobProgress(job=job, seconds=seconds, episodes=ended, steps=evaluator.steps)
            self._store.send("reports", progress.encode())
        return True

    def close(self) -> None:
        """Abandon the current job, if there is one, and release its claim."""
        current, claim = self._current, self._claim
        self._current = self._claim = None
        if claim:
            claim.lock.release()
        if current:
            current[2].close()

    def _start_job(self, name: str, even_if_claimed: bool) -> bool:
        """Try to claim and start the named job, and return False if it is not available."""
        self._claim = self._store.claim(name)
        data = self._store.read("jobs", name) if self._claim or even_if_claimed else None
        if data is None:
            self.close()
            return False
        # These load torch, which an evaluator without a job does not need.
        from rbi.config.config import Config
        from rbi.runtime.common.opponents import SavedOpponent
        from rbi.runtime.evaluation.evaluator import Evaluator

        session, job = self._session, Job.model_validate_json(data)
        config = Config.from_values(session.algorithm, session.game_id, session.config)
        if self._store.holds("jobs", name):  # The snapshot of a finished job may be gone.
            weights = read_packed(self._run.snapshots / job.snapshot)
            # A retry uses other seeds, or a rare fault of the environment would always recur.
            retries = self._claim.restarts if self._claim else 0
            seed_key = job.step + _RETRY_SEED_OFFSET * retries
            opponents = [
                SavedOpponent(config, read_packed(self._run.snapshots / snapshot))
                for snapshot in job.opponents
            ]
            evaluator = Evaluator(config, weights, job.mode, seed_key, opponents=opponents)
            self._current = (name, job, evaluator)
            self._started = time.monotonic()
            self._progress_timer.restart()
        else:
            self.close()
        return True
