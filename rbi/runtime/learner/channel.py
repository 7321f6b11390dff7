"""The learner's end of the store: weights out, chunks and reports in."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator

from pydantic import ValidationError

from rbi.errors import DamagedError
from rbi.experience.chunk import MOST_BYTES, Chunk
from rbi.runtime.common.messages import REPORT, Report, Session
from rbi.runtime.common.quotas import Quotas
from rbi.runtime.learner.learner import Learner
from rbi.store.store import Store

_WARMUP_PUBLICATIONS = 20
_log = logging.getLogger(__name__)


class LearnerChannel:
    def __init__(
        self,
        store: Store,
        session: Session,
        learner: Learner,
        publish_every: int,
        quotas: Quotas | None,
    ) -> None:
        """With `quotas`, actors are on-policy: they get every update, and play to order."""
        self._store, self._session, self._learner = store, session, learner
        self._publish_every, self._quotas = 1 if quotas else publish_every, quotas
        self._published = learner.progress
        self._posted_quotas = b""
        self._listed: deque[str] = deque()

    def open(self) -> None:
        """Make the store. The session comes last: it tells the workers that all is ready."""
        weights = self._learner.weights()
        self._store.create()
        self._store.require_room(2 * len(weights), "Two copies of the weights")
        self._store.put("weights", weights)
        self._posted_quotas = b""
        self._store.put("session", self._session.encode())
        self._session = self._session.model_copy(
            update={"generation": self._session.generation + 1}
        )

    def publish_weights(self) -> None:
        """Publish what is due: in the warm-up too, for its normalisers and schedules."""
        source, now, then = self._learner.source, self._learner.progress, self._published
        warming = not source.is_warm or now.updates == 0
        if now.updates >= then.updates + self._publish_every or (
            warming and now.steps > then.steps + source.warmup // _WARMUP_PUBLICATIONS
        ):
            self._store.put("weights", self._learner.weights())
            self._published = now
        if self._quotas:  # After the weights that the chunks are to be played with.
            self._quotas.grant(source.fresh_steps, time.monotonic())
            if (quotas := self._quotas.encode()) != self._posted_quotas:
                self._store.put("quotas", quotas)
                self._posted_quotas = quotas

    def read_chunks(self, on_chunk: Callable[[Chunk], None]) -> bool:
        """Give the learner the waiting chunks that it wants. False if it got none."""
        if not self._learner.wants_chunk:
            return False
        self._listed = self._listed or deque(self._store.waiting("chunks"))
        if not self._listed:
            if self._quotas:
                self._quotas.drop_stragglers(time.monotonic())
                self.publish_weights()
            return False
        while self._listed and self._learner.wants_chunk:
            name = self._listed.popleft()
            try:
                if (data := self._store.read("chunks", name, MOST_BYTES)) is not None:
                    chunk = Chunk(data)
                    on_chunk(self._learner.add_chunk(chunk))
                    if self._quotas and chunk.steps:
                        self._quotas.receive(chunk, self._store.sent_at(name))
            except DamagedError as error:
                _log.warning("The chunk %s is left out: %s.", name, error)
            self.publish_weights()
            self._store.discard("chunks", name)
        return True

    def reports(self) -> Iterator[Report]:
        for name in self._store.waiting("reports"):
            try:
                report = REPORT.validate_json(self._store.read("reports", name) or b"")
            except (ValidationError, DamagedError):
                report = None
                _log.warning("The report %s is damaged, and is left out.", name)
            self._store.discard("reports", name)
            if report:
                yield report
