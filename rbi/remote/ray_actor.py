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
    """Steps environments on a cluster node, and returns one chunk for each call of its proxy."""

    def __init__(self) -> None:
        self._worker: RolloutWorker | None = None

    def introduce(self) -> tuple[str, str | None]:
        """Return this machine's host name and its version of rbi.

        The relay calls this to detect a node with another release, so its name must not change.
        """
        return socket.gethostname(), package_versions().get("rbi")

    def attach(self, session: Session, role: Role, slot: int, restarts: int) -> StreamInfo:
        """Create the environments and the policy for a learner's session, replacing any others."""
        with _errors_as_text():
            # These load torch, which the relay does not need.
            from rbi.runtime.actor.worker import RolloutWorker
            from rbi.runtime.system.devices import keep_freed_memory

            keep_freed_memory()
            if self._worker:
                with suppress(Exception):  # Its environments may be what failed.
                    self._worker.close()
            self._worker = None
            self._worker = RolloutWorker(session, role, slot, restarts)
            return self._worker.source

    def collect_chunk(self, weights: bytes | None = None) -> bytes:
        """Load `weights` if they are given, then step the environments and return one chunk."""
        if self._worker is None:
            raise RbiError("Its process had ended, and Ray started another.")
        with _errors_as_text():
            if weights:
                self._worker.load(unpack(weights))
            while (chunk := self._worker.step()) is None:
                pass
            return chunk


@contextmanager
def _errors_as_text() -> Iterator[None]:
    """Re-raise any error as an `RbiError`, since the relay may be unable to import its class."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise RbiError(explain(error)) from None
