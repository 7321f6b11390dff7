"""One actor on the cluster, as the relay sees it."""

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
    """What the stand-ins of one session share."""

    role: Role
    store: Store
    session: Session
    weights: WeightsCache[Any]
    """Each version is one object, which Ray copies once to each node that needs it."""
    held_slots: set[int] = field(default_factory=set)


class RayActorProxy:
    """It holds the actor's slot and seat, and orders a chunk whenever there is room for one."""

    def __init__(self, number: int) -> None:
        self._handle = _RayActor.remote()
        self._failures = RestartPolicy(f"Remote actor {number}")
        self._calls: deque[tuple[Any, Callable[[RelayState, Any], None]]] = deque()
        self._slot: Slot | None = None
        self._seat: ActorChannel[Any] | None = None
        self._host = "the cluster"
        self._answered_at = self._joined_at = 0.0
        self._silence = Stopwatch()
        self.has_delivered = False

    @property
    def awaited(self) -> Any:
        """Its oldest call that is not yet answered, if there is one."""
        return self._calls[0][0] if self._calls else None

    @property
    def is_placed(self) -> bool:
        return self._slot is not None

    def work(self, shift: RelayState, is_answered: bool) -> bool:
        """False if there was nothing to do. Too many failures in a row are raised."""
        timeout = shift.session.config["actors.timeout"]
        if is_answered:
            self._take_answer(shift)
        elif self._calls and self._slot and self._silence.seconds() > timeout:
            ray.kill(self._handle, no_restart=False)
            self._fail(shift, hung(timeout))
        if not self._calls and not self._slot and self._failures.may_start:
            # This call waits for as long as Ray has no place for the actor.
            self._call(self._handle.introduce.options(max_task_retries=-1), self._join)
        weights: list[Any] = []
        if self._seat and self._seat.begin_chunk(weights.append):
            self._call(self._handle.play, self._deliver, *weights)
            return True
        return is_answered

    def stand_up(self, shift: RelayState) -> None:
        """Give up the slot, and the chunks that are under way."""
        if self._slot:
            self._slot.lock.release()
            shift.held_slots.discard(self._slot.number)
        self._slot = self._seat = None
        self._calls.clear()

    def _call(self, method: Any, then: Callable[[RelayState, Any], None], *arguments: Any) -> None:
        if not self._calls:
            self._silence.restart()
        self._calls.append((method.remote(*arguments), then))

    def _take_answer(self, shift: RelayState) -> None:
        call, then = self._calls.popleft()
        self._answered_at = time.monotonic()
        self._silence.restart()
        try:
            answer = ray.get(call)
        except RayTaskError as error:
            self._fail(shift, f"failed:\n{error.cause}")
        except RayError as error:
            if isinstance(error, ActorDiedError) and not self._slot:  # Ray has given it up.
                self._handle = _RayActor.remote()
            is_lost = isinstance(error, RayActorError) and self._slot
            self._fail(
                shift, "was lost with its process or its node." if is_lost else f"failed:\n{error}"
            )
        else:
            then(shift, answer)

    def _join(self, shift: RelayState, introduction: tuple[str, str | None]) -> None:
        (self._host, theirs), ours = introduction, package_versions().get("rbi")
        if theirs and ours and theirs != ours:
            self._fail(
                shift, f"has rbi {theirs}, and the learner {ours}. Install the same on both."
            )
            return
        self._store = Store(shift.store.path)
        self._slot = slot = self._store.take_slot(ACTOR, shift.role.first_slot, shift.held_slots)
        if slot:
            shift.held_slots.add(slot.number)
            place = slot.number, slot.earlier_holders
            self._call(self._handle.join, self._sit_down, shift.session, shift.role, *place)

    def _sit_down(self, shift: RelayState, source: StreamInfo) -> None:
        self._seat = ActorChannel(self._store, shift.session, source, shift.weights)
        self._joined_at = time.monotonic()

    def _deliver(self, shift: RelayState, chunk: bytes) -> None:
        assert self._seat
        self._seat.send(chunk)
        self.has_delivered = True

    def _fail(self, shift: RelayState, fault: str) -> None:
        worked_for = self._answered_at - self._joined_at if self._seat else 0.0
        self.stand_up(shift)
        try:
            self._failures.add(f"(on {self._host}) {fault}", worked_for)
        except RbiError:
            ray.kill(self._handle)
            raise
