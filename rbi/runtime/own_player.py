"""The learner as an evaluation player, when it would otherwise only wait for one."""

from contextlib import suppress
from typing import Protocol

from rbi.errors import NoRoomError, explain
from rbi.runtime.evaluator_worker import EvaluatorWorker
from rbi.runtime.failures import Failures, hung_here
from rbi.runtime.watchdog import Hung, Watchdog


class Player(Protocol):
    @property
    def is_playing(self) -> bool: ...

    def work(self, even_if_claimed: bool) -> bool:
        """Do a little of a job. False if there is none."""

    def close(self) -> None: ...


class OwnPlayer:
    """A fault of its environment counts as it would in a worker, and does not end the learner."""

    def __init__(self, worker: EvaluatorWorker, watchdog: Watchdog, timeout: float) -> None:
        self._worker, self._watchdog, self._timeout = worker, watchdog, timeout
        self._failures = Failures("The learner's own evaluation")

    @property
    def is_playing(self) -> bool:
        return self._worker.is_playing

    def work(self, even_if_claimed: bool) -> bool:
        if not self._failures.may_start:
            return False
        try:
            with self._watchdog.over(self._timeout):
                worked = self._worker.work(even_if_claimed)
        except NoRoomError:
            raise
        except Hung as error:
            return self._fail(hung_here(error, self._timeout))
        except (Exception, SystemExit) as error:
            return self._fail(f"failed:\n{explain(error)}")
        if self._worker.has_delivered:
            self._worker.has_delivered = False
            self._failures.forget()
        return worked

    def close(self) -> None:
        self._worker.close()

    def _fail(self, fault: str) -> bool:
        with suppress(Exception, Hung), self._watchdog.over(self._timeout):
            self._worker.close()
        self._failures.add(fault)
        return False
