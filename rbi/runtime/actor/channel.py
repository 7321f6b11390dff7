"""An actor's side of the store: it sends chunks, reloads weights, and waits for the learner."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from rbi.runtime.common.messages import Session
from rbi.runtime.common.quotas import read_quota
from rbi.store.store import Store, Version

Weights = TypeVar("Weights")


class StreamInfo(NamedTuple):
    """What flow control needs to know about an actor."""

    stream: int
    """The actor's first stream id, which identifies it in the learner's quotas."""
    is_on_policy: bool


class WeightsCache(Generic[Weights]):
    """Reads and converts each version of the weights once, for all actors of a process."""

    def __init__(self, store: Store, convert: Callable[[bytes], Weights]) -> None:
        self._store, self._convert = store, convert
        self._cached: tuple[Version, Weights] | None = None

    def get(self) -> tuple[Version, Weights] | None:
        """Return the newest weights with their version, or None if there are none yet."""
        version = self._store.version("weights")
        is_new = self._cached is None or self._cached[0] != version
        if version and is_new and (data := self._store.get("weights")):
            self._cached = version, self._convert(data)
        return self._cached


class ActorChannel(Generic[Weights]):
    """Decides when an actor may start a chunk and when it reloads weights, and sends its chunks.

    An off-policy actor waits while `actors.unread_chunks` of its chunks are unread. An on-policy
    actor waits until its quota allows another chunk. Each `begin_chunk` that succeeds must be
    followed, in order, by a `send` or a `drop`.
    """

    def __init__(
        self,
        store: Store,
        session: Session,
        source: StreamInfo,
        cache: WeightsCache[Weights],
        unread: list[str] | None = None,
    ) -> None:
        """`unread` lists the actor's chunks in the store, and may come from an earlier channel."""
        self._store, self._source, self._cache = store, source, cache
        self._max_unread = session.config["actors.unread_chunks"]
        self._chunk_steps = session.config["actors.chunk_steps"]
        self._reload_every = 0 if source.is_on_policy else session.config["actors.reload_every"]
        self._unread = [] if unread is None else unread
        self._loaded_version: Version | None = None
        self._begun = self._ended = self._next_reload = 0
        self._dropped = 0  # Chunks dropped since the last send, which the learner can't know of.

    def has_room(self, count_in_progress: bool = True) -> bool:
        """Return whether the actor may start another chunk.

        Chunks in progress count as unread. To ask whether one of those may go on, leave them out
        with `count_in_progress=False`.
        """
        in_progress = self._begun - self._ended if count_in_progress else 0
        self._unread[:] = [name for name in self._unread if self._store.holds("chunks", name)]
        if not self._source.is_on_policy:
            return len(self._unread) + in_progress < self._max_unread
        quota = read_quota(self._store.get("quotas"), self._source.stream)
        if quota is None:
            return not self._unread and not in_progress
        return self._ended - self._dropped + in_progress < quota

    def begin_chunk(self, load: Callable[[Weights], None], paced: bool = True) -> bool:
        """Start a chunk and return True, or return False if the actor has to wait.

        `load` is called with newer weights when a reload is due. The actor waits before a chunk and
        not after it, so that the chunk is collected with the newest weights.
        """
        if paced and not self.has_room():
            return False
        if (steps := self._begun * self._chunk_steps) >= self._next_reload:
            if (newest := self._cache.get()) is None:
                return False
            version, weights = newest
            if version != self._loaded_version:
                load(weights)
            self._loaded_version, self._next_reload = version, steps + self._reload_every
        self._begun += 1
        return True

    def send(self, chunk: bytes) -> None:
        """Send the oldest chunk in progress to the learner."""
        self._unread.append(self._store.send("chunks", chunk))
        self._ended, self._dropped = self._ended + 1, 0

    def drop(self) -> None:
        """Give up the oldest chunk in progress without sending it."""
        self._ended, self._dropped = self._ended + 1, self._dropped + 1
