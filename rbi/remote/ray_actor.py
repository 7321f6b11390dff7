"""The process that Ray runs for each actor. It needs neither the store nor the run directory."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rbi.errors import RbiError, explain
from rbi.runs.packing import unpack
from rbi.runs.provenance import package_versions
from rbi.runtime.actor.channel import StreamInfo
from rbi.runtime.common.messages import Role, Session

if TYPE_CHECKING:
    from rbi.runtime.actor.worker import RolloutWorker


class RayActor:
    def __init__(self) -> None:
        self._games: RolloutWorker | None = None

    def introduce(self) -> tuple[str, str | None]:
        """Its machine's name, and its release of rbi."""
        return socket.gethostname(), package_versions().get("rbi")

    def join(self, session: Session, role: Role, slot: int, earlier_holders: int) -> StreamInfo:
        with _explained():
            # These load torch, which the relay does not need.
            from rbi.runtime.actor.worker import RolloutWorker
            from rbi.runtime.system.devices import keep_freed_memory

            keep_freed_memory()
            if self._games:
                with suppress(Exception):  # They may be what failed.
                    self._games.close()
            self._games = None
            self._games = RolloutWorker(session, role, slot, earlier_holders)
            return self._games.source

    def play(self, weights: bytes | None = None) -> bytes:
        """One chunk."""
        if self._games is None:
            raise RbiError("Its process had ended, and Ray started another.")
        with _explained():
            if weights:
                self._games.actor.load(unpack(weights))
            while (chunk := self._games.step()) is None:
                pass
            return chunk


@contextmanager
def _explained() -> Iterator[None]:
    """The relay gets text, since it may lack the module that defines an error."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise RbiError(explain(error)) from None
