"""The learner's side of evaluation: putting weights up, and gathering the scores in order."""

import logging
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from rbi.config.settings import RunSettings
from rbi.errors import DamagedError
from rbi.interfaces import BEHAVIOURAL
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Candidate, Moment, Standing
from rbi.runs.packing import read_packed
from rbi.runs.run import Evaluation
from rbi.runtime.common.messages import Job, Result
from rbi.runtime.metrics.logger import Journal
from rbi.store.mailbox import Mailbox

_HIGH_PERCENTILE = 90
_log = logging.getLogger(__name__)


class Evaluations:
    """Weights wait for their players on disk, so no evaluation is lost to a stop or a wipe."""

    def __init__(
        self,
        standing: Standing,
        settings: RunSettings,
        modes: Sequence[str],
        mailbox: Mailbox,
        journal: Journal,
        announce: Callable[[Evaluation], None],
    ) -> None:
        self.standing = standing
        self.last_news = time.monotonic()
        self._modes, self._mailbox, self._journal = modes, mailbox, journal
        self._announce = announce
        snapshots = settings.checkpoint.snapshots
        self._keep_every = max(settings.steps // snapshots, 1) if snapshots else math.inf
        self._results: dict[tuple[str, str], Result] = {}

    def covers(self, moment: Moment) -> bool:
        """Whether the weights of this moment were already put up."""
        newest = [self.standing.last, *self.standing.pending][-1]
        return newest is not None and newest.moment[:2] == moment[:2]

    def request(self, moment: Moment, snapshot: str) -> None:
        """The snapshot stays for good if it is the first in its share of the run."""
        kept, period = self.standing.kept, self._keep_every
        if moment.step // period > (kept[-1].moment.step if kept else 0) // period:
            kept.append(Candidate(moment=moment, snapshot=snapshot))
        self.standing.pending.append(Candidate(moment=moment, snapshot=snapshot))
        self._post(self.standing.pending[-1])

    def drop_unplayable(self, run: RunDirectory) -> None:
        for evaluation in list(self.standing.pending):
            try:
                read_packed(run.snapshots / evaluation.snapshot)
            except DamagedError as error:
                _log.warning("%s. Its evaluation is left out.", error)
                self.standing.pending.remove(evaluation)

    def post_all(self) -> None:
        """For a store that has no job."""
        for evaluation in self.standing.pending:
            self._post(evaluation)

    def receive(self, result: Result) -> float | None:
        """Log every evaluation that is now complete. Returns the newest one's high score."""
        standing, high_score = self.standing, None
        self.last_news = time.monotonic()
        if not result.episodes:  # No thin client has finished one yet.
            unscored = result.job.snapshot
            standing.pending = [one for one in standing.pending if one.snapshot != unscored]
        if any(result.job.snapshot == evaluation.snapshot for evaluation in standing.pending):
            self._results[result.job.snapshot, result.job.mode] = result
        while standing.pending and not self._missing_modes(standing.pending[0]):
            evaluation = standing.last = standing.pending.pop(0)
            results = [self._results.pop((evaluation.snapshot, mode)) for mode in self._modes]
            evaluation.means = {one.job.mode: float(np.mean(one.scores)) for one in results}
            if standing.best is None or evaluation.score >= standing.best.score:
                standing.best = evaluation
            for one in results:
                self._journal.add_result(one, evaluation.moment)
            self._journal.add_headline(evaluation.score, evaluation.moment)
            scores = "; ".join(map(describe_result, results))
            if BEHAVIOURAL in evaluation.means:
                gain = evaluation.score - evaluation.means[BEHAVIOURAL]
                self._journal.add_gain(gain, evaluation.moment)
                scores += f"; gain {gain:+,.1f}"
            _log.info("Evaluation at %s steps: %s", f"{evaluation.moment.step:,}", scores)
            high_score = float(np.percentile(results[0].scores, _HIGH_PERCENTILE))
            by_mode = {one.job.mode: one.scores for one in results}
            self._announce(Evaluation(*evaluation.moment, evaluation.score, by_mode))
        return high_score

    def _missing_modes(self, evaluation: Candidate) -> list[str]:
        return [mode for mode in self._modes if (evaluation.snapshot, mode) not in self._results]

    def _post(self, evaluation: Candidate) -> None:
        self.last_news = time.monotonic()
        for mode in self._missing_modes(evaluation):
            job = Job(step=evaluation.moment.step, snapshot=evaluation.snapshot, mode=mode)
            self._mailbox.send("jobs", job.encode())


def describe_result(result: Result) -> str:
    return f"{result.job.mode} {np.mean(result.scores):,.1f} ± {np.std(result.scores):,.1f}"
