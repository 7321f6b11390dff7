"""Sharing an on-policy batch out among the actors, so that none plays steps that would go stale."""

import json
from dataclasses import dataclass

from rbi.experience.chunk import Chunk
from rbi.interfaces import BatchSpec

_LATE_FACTOR, _LATE_SECONDS = 3.0, 0.25
_FIRST_GUESS = 1.0
_ESTIMATE_DECAY = 0.95
"""An actor that gets no share seems this much quicker each time, until it is tried again."""


@dataclass
class _Account:
    chunk_steps: int
    received: int
    allowed: int
    since: float
    """When it could start on its next chunk."""
    seconds: float | None = None
    """What a chunk takes it."""

    @property
    def owed(self) -> int:
        return self.allowed - self.received


class Quotas:
    """How many chunks each actor may have sent. One that is not listed may send one at a time.

    So an actor joins by sending a chunk. One that is late is struck off, and its share goes to the
    others. Without `timed`, all count as equally quick and none as late, which keeps a serial run
    repeatable.
    """

    def __init__(self, batch_spec: BatchSpec, timed: bool) -> None:
        self._ahead = batch_spec.batch * (batch_spec.max_lag + 1)
        self._timed = timed
        self._accounts: dict[int, _Account] = {}

    def receive(self, chunk: Chunk, sent_at: float) -> None:
        received = chunk.origin.number + 1
        if (account := self._accounts.get(chunk.source)) is None:
            self._accounts[chunk.source] = _Account(chunk.steps, received, received, sent_at)
            return
        if self._timed and sent_at > account.since:
            account.seconds = sent_at - account.since
        account.received, account.allowed = received, max(account.allowed, received)
        account.since = sent_at

    def drop_stragglers(self, now: float) -> None:
        """Call this only when no chunk lies unread."""
        self._accounts = {
            source: account
            for source, account in self._accounts.items()
            if not (self._timed and account.owed)
            or now < account.since + _LATE_FACTOR * self._seconds(account) + _LATE_SECONDS
        }

    def grant(self, held_steps: int, now: float) -> None:
        """Order the missing steps, each chunk from the actor that would finish it first."""
        accounts = self._accounts.values()
        missing = self._ahead - held_steps - sum(one.owed * one.chunk_steps for one in accounts)
        if missing <= 0 or not accounts:
            return
        while missing > 0:
            account = min(accounts, key=lambda one: (one.owed + 1) * self._seconds(one))
            account.since = account.since if account.owed else now
            account.allowed += 1
            missing -= account.chunk_steps
        for account in accounts:
            if account.seconds and not account.owed:
                account.seconds *= _ESTIMATE_DECAY

    def encode(self) -> bytes:
        return json.dumps({source: one.allowed for source, one in self._accounts.items()}).encode()

    def _seconds(self, account: _Account) -> float:
        known = (one.seconds for one in self._accounts.values() if one.seconds)
        return account.seconds or min(known, default=_FIRST_GUESS)


def read_quota(notice: bytes | None, source: int) -> int | None:
    """The chunks that an actor may have sent, or None if it is not listed."""
    return json.loads(notice or "{}").get(str(source))
