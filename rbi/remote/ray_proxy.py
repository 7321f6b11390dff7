"""The relay's proxy for one actor on the Ray cluster."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayActorError, RayError, RayTaskError

from rbi.errors import RbiError
from rbi.remote.ray_actor import RayActor
from rbi.runs.provenance import package_versions
from rbi.runtime.actor.channel import ActorChannel, StreamInfo, WeightsCache
from rbi.runtime.common.messages import ACTOR, Role, Session
from rbi.runtime.system.restarts import RestartPolicy, hung
from rbi.runtime.system.timers import Stopwatch
from rbi.store.store import Slot, Store

_RayActor: Any = ray.remote(num_cpus=1, max_restarts=-1)(RayActor)


@dataclass
class RelayState:
    """The state that all proxies share. It is replaced when the learner is resumed."""

    role: Role
    store: Store
    session: Session
    weights: WeightsCache[Any]
    """Each version is one Ray object, which Ray copies once to each node that needs it."""
    held_slots: set[int] = field(default_factory=set)


class RayActorProxy:
    """Holds a remote actor's slot and channel, and requests a chunk whenever there is room for one.

    No remote call blocks. Each is queued with a callback for its result, in this order:
    `introduce` (then `_attach`), `attach` (then `_open_channel`), and `collect_chunk` (then
    `_send_chunk`) repeatedly. After a failure the sequence starts again.
    """

    def __init__(self, number: int) -> None:
        self._handle = _RayActor.remote()
        self._restarts = RestartPolicy(f"Remote actor {number}")
        self._calls: deque[tuple[Any, Callable[[RelayState, Any], None]]] = deque()
        self._slot: Slot | None = None
        self._channel: ActorChannel[Any] | None = None
        self._host = "the cluster"
        self._last_result_at = self._attached_at = 0.0
        self._silence = Stopwatch()
        self.has_delivered = False

    @property
    def pending_call(self) -> Any:
        """The Ray future of the oldest call whose result has not been collected, or None."""
        return self._calls[0][0] if self._calls else None

    @property
    def is_placed(self) -> bool:
        """Whether Ray has started the actor on a node, and it holds a slot."""
        return self._slot is not None

    def work(self, state: RelayState, has_result: bool) -> bool:
        """Collect a result, restart the actor if it hangs, and make the next call that is due.

        `has_result` says whether `pending_call` is ready. Returns False if there was nothing to do.
        Raises `FailedError` after too many failures in a row.
        """
        timeout = state.session.config["actors.timeout"]
        if has_result:
            self._collect_result(state)
        elif self._calls and self._slot and self._silence.seconds() > timeout:
            ray.kill(self._handle, no_restart=False)
            self._fail(state, hung(timeout))
        if not self._calls and not self._slot and self._restarts.may_start:
            # This call waits for as long as Ray has no free CPU for the actor.
            self._call(self._handle.introduce.options(max_task_retries=-1), self._attach)
        weights: list[Any] = []  # Stays empty unless the actor is due to load newer weights.
        if self._channel and self._channel.begin_chunk(weights.append):
            self._call(self._handle.collect_chunk, self._send_chunk, *weights)
            return True
        return has_result

    def detach(self, state: RelayState) -> None:
        """Release the slot, and abandon the chunks that are being collected."""
        if self._slot:
            self._slot.lock.release()
            state.held_slots.discard(self._slot.number)
        self._slot = self._channel = None
        self._calls.clear()

    def _call(
        self, method: Any, callback: Callable[[RelayState, Any], None], *arguments: Any
    ) -> None:
        """Start a remote call, and queue `callback` for its result."""
        if not self._calls:
            self._silence.restart()
        self._calls.append((method.remote(*arguments), callback))

    def _collect_result(self, state: RelayState) -> None:
        call, callback = self._calls.popleft()
        self._last_result_at = time.monotonic()
        self._silence.restart()
        try:
            result = ray.get(call)
        except RayTaskError as error:
            self._fail(state, f"failed:\n{error.cause}")
        except RayError as error:
            if isinstance(error, ActorDiedError) and not self._slot:  # Ray won't restart it.
                self._handle = _RayActor.remote()
            is_lost = isinstance(error, RayActorError) and self._slot
            self._fail(
                state, "was lost with its process or its node." if is_lost else f"failed:\n{error}"
            )
        else:
            callback(state, result)

    def _attach(self, state: RelayState, host_and_version: tuple[str, str | None]) -> None:
        """Check the actor's version of rbi, take a slot for it, and send it the session."""
        self._host, actor_version = host_and_version
        learner_version = package_versions().get("rbi")
        if actor_version and learner_version and actor_version != learner_version:
            versions = f"has rbi {actor_version}, but the learner has {learner_version}"
            self._fail(state, f"{versions}. Install the same version on both.")
            return
        self._store = Store(state.store.path)
        self._slot = slot = self._store.take_slot(ACTOR, state.role.first_slot, state.held_slots)
        if slot:
            state.held_slots.add(slot.number)
            arguments = state.session, state.role, slot.number, slot.restarts
            self._call(self._handle.attach, self._open_channel, *arguments)

    def _open_channel(self, state: RelayState, stream_info: StreamInfo) -> None:
        self._channel = ActorChannel(self._store, state.session, stream_info, state.weights)
        self._attached_at = time.monotonic()

    def _send_chunk(self, state: RelayState, chunk: bytes) -> None:
        assert self._channel
        self._channel.send(chunk)
        self.has_delivered = True

    def _fail(self, state: RelayState, reason: str) -> None:
        """Detach and count a failure. If there have been too many, kill the actor and raise."""
        worked_for = self._last_result_at - self._attached_at if self._channel else 0.0
        self.detach(state)
        try:
            self._restarts.add(f"(on {self._host}) {reason}", worked_for)
        except RbiError:
            ray.kill(self._handle)
            raise
