"""An evaluation player at work: it claims jobs from the store and reports their scores."""

from typing import TYPE_CHECKING

from rbi.runs.directory import RunDirectory
from rbi.runs.packing import read_packed
from rbi.runtime.common.messages import Job, Result, Session
from rbi.store.store import Slot, Store

if TYPE_CHECKING:
    from rbi.runtime.evaluation.evaluator import Evaluator

_RETRY_OCCASIONS = 2**50


class EvaluatorWorker:
    def __init__(self, store: Store, session: Session, run: RunDirectory) -> None:
        self._store, self._session, self._run = store, session, run
        self._playing: tuple[str, Job, Evaluator] | None = None
        self._claim: Slot | None = None
        self.has_delivered = False

    @property
    def is_playing(self) -> bool:
        return self._playing is not None

    def work(self, even_if_claimed: bool = False) -> bool:
        """Play one step of the oldest job that nobody else plays. False if there is none."""
        if self._playing is None:
            return any(self._take(name, even_if_claimed) for name in self._store.waiting("jobs"))
        name, job, evaluator = self._playing
        if not self._store.holds("jobs", name):  # Someone else was quicker.
            self.close()
        elif not evaluator.step():
            self._store.send("reports", Result(job=job, episodes=evaluator.episodes).encode())
            self._store.discard("jobs", name)
            self.has_delivered = True
            self.close()
        return True

    def close(self) -> None:
        playing, claim = self._playing, self._claim
        self._playing = self._claim = None
        if claim:
            claim.lock.release()
        if playing:
            playing[2].close()

    def _take(self, name: str, even_if_claimed: bool) -> bool:
        self._claim = self._store.claim(name)
        data = self._store.read("jobs", name) if self._claim or even_if_claimed else None
        if data is None:
            self.close()
            return False
        # These load torch, which a player without a job does not need.
        from rbi.config.config import Config
        from rbi.runtime.evaluation.evaluator import Evaluator

        session, job = self._session, Job.model_validate_json(data)
        config = Config.from_values(session.algorithm, session.game_id, session.config)
        if self._store.holds("jobs", name):  # The snapshot of a finished job may be gone.
            weights = read_packed(self._run.snapshots / job.snapshot)
            # With the same seeds, a rare fault of the environment would come back every time.
            seed_key = job.step + _RETRY_OCCASIONS * (
                self._claim.earlier_holders if self._claim else 0
            )
            self._playing = (name, job, Evaluator(config, weights, job.mode, seed_key))
        else:
            self.close()
        return True
