"""Evaluation within the learner's process, for when it would otherwise wait for evaluators."""

import math
from contextlib import suppress
from typing import Protocol

from rbi.errors import NoRoomError, explain
from rbi.runtime.common.messages import EpisodeResult, Job, Result
from rbi.runtime.evaluation.worker import EvaluatorWorker
from rbi.runtime.metrics.logger import MetricsLogger
from rbi.runtime.system.restarts import RestartPolicy, hung_here
from rbi.runtime.system.watchdog import Hung, Watchdog
from rbi.store.store import Store


class LearnerEvaluator(Protocol):
    """Works on evaluation jobs in small steps, so that the learner's loop stays responsive."""

    @property
    def is_busy(self) -> bool: ...

    def work(self, even_if_claimed: bool) -> bool:
        """Do a little of a job. False if there is none."""

    def close(self) -> None: ...


class InlineEvaluator:
    """Plays evaluation episodes. If an environment fails, it restarts as a worker would."""

    def __init__(self, worker: EvaluatorWorker, watchdog: Watchdog, timeout: float) -> None:
        self._worker, self._watchdog, self._timeout = worker, watchdog, timeout
        self._restarts = RestartPolicy("The learner's own evaluation")

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    def work(self, even_if_claimed: bool) -> bool:
        if not self._restarts.may_start:
            return False
        try:
            with self._watchdog.guard(self._timeout):
                worked = self._worker.work(even_if_claimed)
        except NoRoomError:
            raise
        except Hung as error:
            return self._fail(hung_here(error, self._timeout))
        except (Exception, SystemExit) as error:
            return self._fail(f"failed:\n{explain(error)}")
        if self._worker.has_delivered:
            self._worker.has_delivered = False
            self._restarts.forget()
        return worked

    def close(self) -> None:
        self._worker.close()

    def _fail(self, fault: str) -> bool:
        with suppress(Exception, Hung), self._watchdog.guard(self._timeout):
            self._worker.close()
        self._restarts.add(fault)
        return False


CLIENTS = "clients"
"""The one evaluation mode of a run that has no environment to evaluate on."""


class ClientScoreEvaluator:
    """Answers each evaluation job with the episodes that the thin clients played last."""

    is_busy = False

    def __init__(self, store: Store, metrics_logger: MetricsLogger, episodes: int) -> None:
        self._store, self._metrics_logger, self._episodes = store, metrics_logger, episodes

    def work(self, even_if_claimed: bool) -> bool:
        played = [
            EpisodeResult(one.score, one.length, one.capped, math.nan, math.nan, dict(one.info))
            for one in self._metrics_logger.latest_episodes(self._episodes)
        ]
        for name in (names := self._store.waiting("jobs")):
            if data := self._store.read("jobs", name):
                result = Result(job=Job.model_validate_json(data), episodes=played)
                self._store.send("reports", result.encode())
            self._store.discard("jobs", name)
        return bool(names)

    def close(self) -> None:
        pass
