"""The learner's end of the store: it sends weights and quotas, and reads chunks and reports."""

import logging
from collections import deque
from collections.abc import Iterator

from pydantic import ValidationError

from rbi.errors import DamagedError
from rbi.experience.chunk import MAX_CHUNK_BYTES, Chunk
from rbi.runtime.common.messages import REPORT, Report, Session
from rbi.store.store import Store

_log = logging.getLogger(__name__)


class LearnerChannel:
    """Encodes and decodes what passes through the store. The loop decides when."""

    def __init__(self, store: Store, session: Session) -> None:
        self._store, self._session = store, session
        self._published_quotas = b""
        self._listed: deque[str] = deque()

    def open(self, weights: bytes) -> None:
        """Create the store. The session comes last: it tells the workers that all is ready."""
        self._store.create()
        self._store.require_room(2 * len(weights), "Two copies of the weights")
        self.publish_weights(weights)
        self._published_quotas = b""
        self._store.put("session", self._session.encode())
        self._session = self._session.model_copy(
            update={"generation": self._session.generation + 1}
        )

    def publish_weights(self, weights: bytes) -> None:
        self._store.put("weights", weights)

    def publish_quotas(self, quotas: bytes) -> None:
        if quotas != self._published_quotas:
            self._store.put("quotas", quotas)
            self._published_quotas = quotas

    def unread_chunks(self) -> deque[str]:
        """Return the names of unread chunks, oldest first, for the caller to pop.

        The store is listed again only when those have all been taken.
        """
        self._listed = self._listed or deque(self._store.waiting("chunks"))
        return self._listed

    def read_chunk(self, name: str) -> Chunk | None:
        """Return a chunk, or None if it is gone. Raise DamagedError if it is not a whole chunk."""
        data = self._store.read("chunks", name, MAX_CHUNK_BYTES)
        return None if data is None else Chunk(data)

    def discard_chunk(self, name: str) -> None:
        """Remove a chunk that has been read, which lets its actor start on another."""
        self._store.discard("chunks", name)

    def reports(self) -> Iterator[Report]:
        """Yield and remove the workers' reports. A damaged one gets a warning."""
        for name in self._store.waiting("reports"):
            try:
                report = REPORT.validate_json(self._store.read("reports", name) or b"")
            except (ValidationError, DamagedError):
                report = None
                _log.warning("The report %s is damaged, and is left out.", name)
            self._store.discard("reports", name)
            if report:
                yield report
