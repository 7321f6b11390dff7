"""Quotas that divide each on-policy batch among the actors.

Without them every actor would run ahead of the learner, and most steps would be stale.
"""

import json
from dataclasses import dataclass

from rbi.experience.chunk import Chunk
from rbi.interfaces import BatchSpec

_LATE_FACTOR, _LATE_SECONDS = 3.0, 0.25
"""An actor is a straggler after this factor times its estimated chunk time, plus these seconds."""
_DEFAULT_CHUNK_SECONDS = 1.0
_ESTIMATE_DECAY = 0.95
"""The decay of an idle actor's estimated chunk time, so that it is rescheduled eventually."""


@dataclass
class _Quota:
    """One actor's chunk counts and timing."""

    chunk_steps: int
    received: int
    allowed: int
    since: float
    """The time from which it could work on its next chunk."""
    seconds: float | None = None
    """Its estimated time for one chunk."""

    @property
    def outstanding(self) -> int:
        """The chunks that it is allowed but has not sent yet."""
        return self.allowed - self.received


class Quotas:
    """The learner's record of how many chunks each actor may have sent in total.

    An actor without a quota may send one chunk at a time, and joins by doing so. A straggler loses
    its quota, which goes to the others. Without `timed`, all actors count as equally fast and none
    as a straggler, which keeps a serial run reproducible.
    """

    def __init__(self, batch_spec: BatchSpec, timed: bool) -> None:
        self._steps_ahead = batch_spec.batch * (batch_spec.max_lag + 1)
        self._timed = timed
        self._quotas: dict[int, _Quota] = {}

    def receive(self, chunk: Chunk, sent_at: float) -> None:
        """Count a chunk that has arrived, and update its actor's estimated chunk time."""
        received = chunk.origin.number + 1
        if (quota := self._quotas.get(chunk.source)) is None:
            self._quotas[chunk.source] = _Quota(chunk.steps, received, received, sent_at)
            return
        if self._timed and sent_at > quota.since:
            quota.seconds = sent_at - quota.since
        quota.received, quota.allowed = received, max(quota.allowed, received)
        quota.since = sent_at

    def drop_stragglers(self, now: float) -> None:
        """Remove the actors whose chunks are overdue. Call this only when no chunk is unread."""
        if not self._timed:
            return
        self._quotas = {
            source: quota
            for source, quota in self._quotas.items()
            if not quota.outstanding
            or now < quota.since + _LATE_FACTOR * self._seconds(quota) + _LATE_SECONDS
        }

    def grant(self, held_steps: int, now: float) -> None:
        """Raise the quotas until they cover the steps that the next batches lack.

        `held_steps` are the steps already in the rollout buffer. Each further chunk is assigned to
        the actor that would finish it first.
        """
        quotas = self._quotas.values()
        missing = (
            self._steps_ahead - held_steps - sum(q.outstanding * q.chunk_steps for q in quotas)
        )
        if missing <= 0 or not quotas:
            return
        while missing > 0:
            quota = min(quotas, key=lambda q: (q.outstanding + 1) * self._seconds(q))
            quota.since = quota.since if quota.outstanding else now
            quota.allowed += 1
            missing -= quota.chunk_steps
        for quota in quotas:
            if quota.seconds and not quota.outstanding:
                quota.seconds *= _ESTIMATE_DECAY

    def encode(self) -> bytes:
        """Return the quotas as JSON, for `read_quota`."""
        return json.dumps({source: q.allowed for source, q in self._quotas.items()}).encode()

    def _seconds(self, quota: _Quota) -> float:
        """Return an actor's estimated chunk time. If it is unknown, assume the fastest known."""
        known = (q.seconds for q in self._quotas.values() if q.seconds)
        return quota.seconds or min(known, default=_DEFAULT_CHUNK_SECONDS)


def read_quota(data: bytes | None, source: int) -> int | None:
    """Return how many chunks an actor may have sent in total, or None if it has no quota."""
    return json.loads(data or "{}").get(str(source))
