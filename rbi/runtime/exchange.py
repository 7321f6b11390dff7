"""The learner's end of the store: weights out, chunks and reports in."""

import logging
from collections import deque
from collections.abc import Callable, Iterator

from pydantic import ValidationError

from rbi.errors import DamagedError
from rbi.experience.chunk import Chunk
from rbi.runtime.learner import Learner
from rbi.runtime.messages import REPORT, Failure, Result, Session
from rbi.store.mailbox import Mailbox

_WARMUP_PUBLICATIONS = 20
_log = logging.getLogger(__name__)


class Exchange:
    def __init__(
        self, mailbox: Mailbox, session: Session, learner: Learner, publish_every: int, warmup: int
    ) -> None:
        self._mailbox, self._session, self._learner = mailbox, session, learner
        self._publish_every = publish_every
        self._warmup_stride = warmup // _WARMUP_PUBLICATIONS
        self._published = learner.progress
        self._listed: deque[str] = deque()

    def open(self) -> None:
        """Make the store. The session comes last: it tells the workers that all is ready."""
        weights = self._learner.weights()
        self._mailbox.create()
        self._mailbox.require_room(2 * len(weights), "Two copies of the weights")
        self._mailbox.post("weights", weights)
        self._mailbox.post("session", self._session.encode())
        self._session = self._session.model_copy(
            update={"generation": self._session.generation + 1}
        )

    def publish_if_due(self) -> None:
        """Actors also follow the warm-up, for its normalisers and the schedules."""
        now, then = self._learner.progress, self._published
        warming = not self._learner.is_warm or now.updates == 0
        if now.updates >= then.updates + self._publish_every or (
            warming and now.steps > then.steps + self._warmup_stride
        ):
            self._mailbox.post("weights", self._learner.weights())
            self._published = now

    def read_chunks(self, on_chunk: Callable[[Chunk], None]) -> bool:
        """Give the learner the waiting chunks that it wants. False if it got none."""
        if not self._learner.wants_chunk:
            return False
        self._listed = self._listed or deque(self._mailbox.waiting("chunks"))
        any_listed = bool(self._listed)
        while self._listed and self._learner.wants_chunk:
            name = self._listed.popleft()
            try:
                if (data := self._mailbox.read("chunks", name)) is not None:
                    on_chunk(self._learner.take(Chunk(data)))
            except DamagedError as error:
                _log.warning("The chunk %s is left out: %s.", name, error)
            self.publish_if_due()
            self._mailbox.discard("chunks", name)
        return any_listed

    def reports(self) -> Iterator[Result | Failure]:
        for name in self._mailbox.waiting("reports"):
            data = self._mailbox.read("reports", name)
            self._mailbox.discard("reports", name)
            try:
                yield REPORT.validate_json(data or b"")
            except ValidationError:
                _log.warning("The report %s is damaged, and is left out.", name)
