"""An actor's end of the store: when it may play a chunk, and with which weights."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from rbi.runtime.common.messages import Session
from rbi.runtime.common.quotas import read_quota
from rbi.store.store import Store, Version

Weights = TypeVar("Weights")


class StreamInfo(NamedTuple):
    """What pacing has to know of an actor's chunks."""

    stream: int
    """The first of its streams."""
    is_on_policy: bool


class WeightsCache(Generic[Weights]):
    """The store's weights, each version read and converted once for all seats of a process."""

    def __init__(self, store: Store, convert: Callable[[bytes], Weights]) -> None:
        self._store, self._convert = store, convert
        self._held: tuple[Version, Weights] | None = None

    def get(self) -> tuple[Version, Weights] | None:
        version = self._store.version("weights")
        is_new = self._held is None or self._held[0] != version
        if version and is_new and (data := self._store.get("weights")):
            self._held = version, self._convert(data)
        return self._held


class ActorChannel(Generic[Weights]):
    """Each `begin_chunk` is answered, in order, by a `send` or a `drop`."""

    def __init__(
        self,
        store: Store,
        session: Session,
        source: StreamInfo,
        newest: WeightsCache[Weights],
        unread: list[str] | None = None,
    ) -> None:
        """`unread` names its chunks in the store. A seat may take that list over from another."""
        self._store, self._source, self._newest = store, source, newest
        self._most_unread = session.config["actors.unread_chunks"]
        self._chunk_steps = session.config["actors.chunk_steps"]
        self._reload_every = 0 if source.is_on_policy else session.config["actors.reload_every"]
        self._unread = [] if unread is None else unread
        self._loaded: Version | None = None
        self._begun = self._ended = self._next_reload = 0
        self._dropped = 0  # Since the last that was sent, and so unknown to the learner.

    def has_room(self, beside_begun: bool = True) -> bool:
        """Chunks that are still being played count as unread, unless one of those is meant."""
        playing = self._begun - self._ended if beside_begun else 0
        self._unread[:] = [name for name in self._unread if self._store.holds("chunks", name)]
        if not self._source.is_on_policy:
            return len(self._unread) + playing < self._most_unread
        quota = read_quota(self._store.get("quotas"), self._source.stream)
        if quota is None:
            return not self._unread and not playing
        return self._ended - self._dropped + playing < quota

    def begin_chunk(self, load: Callable[[Weights], None], paced: bool = True) -> bool:
        """False if the actor has to wait. `load` is given newer weights, when they are due.

        Waiting before a chunk, not after it, means that it is played with the newest weights.
        """
        if paced and not self.has_room():
            return False
        if (steps := self._begun * self._chunk_steps) >= self._next_reload:
            if (newest := self._newest.get()) is None:
                return False
            if newest[0] != self._loaded:
                load(newest[1])
            self._loaded, self._next_reload = newest[0], steps + self._reload_every
        self._begun += 1
        return True

    def send(self, chunk: bytes) -> None:
        self._unread.append(self._store.send("chunks", chunk))
        self._ended, self._dropped = self._ended + 1, 0

    def drop(self) -> None:
        self._ended, self._dropped = self._ended + 1, self._dropped + 1
