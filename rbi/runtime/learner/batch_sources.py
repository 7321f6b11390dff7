"""The two ways from chunks to batches, each with its own pacing: through replay, or fresh."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple, Protocol

import numpy as np

from rbi.envs.goals import GoalRules
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.ring import StoredChunk
from rbi.experience.rollouts import Rollouts
from rbi.experience.whole_episodes import WholeEpisodes
from rbi.experience.windows import Gathered
from rbi.interfaces import Array, BatchSpec, ReplayPlan, Tensors
from rbi.runs.packing import Packed
from rbi.runtime.learner.device_transfer import DeviceTransfer, PendingBatch

_UNPACED_UPDATES = 100
"""How far an unpaced learner trains on after a chunk, if no other comes."""
_BARREN_TURNOVERS = 3
_BATCHES_AHEAD = 3
_log = logging.getLogger(__name__)


Groundwork = Callable[[Tensors], Tensors]


class SampledBatch(NamedTuple):
    batch: Tensors
    steps: int
    keys: Array


class BatchSource(Protocol):
    warmup: int

    @property
    def is_warm(self) -> bool: ...

    @property
    def can_train(self) -> bool: ...

    @property
    def must_train(self) -> bool:
        """No more steps are taken in until it has."""

    @property
    def fresh_steps(self) -> int:
        """Steps that wait to be trained on for the first and only time."""

    @property
    def chunks(self) -> Sequence[StoredChunk]:
        """What a checkpoint has to keep."""

    def add(self, chunk: Chunk, lag: int) -> None:
        """Take in a chunk whose weights were `lag` updates old."""

    def serve(self, groundwork: Groundwork | None = None) -> SampledBatch:
        """The next batch. `groundwork` may be applied to one that follows, by another thread."""

    def update_priorities(self, keys: Array, priorities: Array) -> None: ...

    def pause(self) -> None:
        """Wait until no other thread is at groundwork."""

    def gauges(self) -> dict[str, float]: ...

    def state(self) -> Packed: ...

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None: ...

    def close(self) -> None: ...


class ReplaySource:
    """Each step past the warm-up earns `ratio` samples of credit, which updates spend."""

    fresh_steps = 0

    def __init__(
        self,
        batch_spec: BatchSpec,
        plan: ReplayPlan,
        stack: int,
        rng: np.random.Generator,
        transfer: DeviceTransfer,
        decoders: int,
        goals: GoalRules | None = None,
    ) -> None:
        """`decoders` threads get batches ready while the learner trains."""
        self.replay = ReplayBuffer(batch_spec, plan, stack, rng, goals)
        self._goals = goals
        self.warmup, self._ratio = plan.warmup, plan.ratio
        self._batch_steps = batch_spec.batch * batch_spec.length
        self._gathered = 0  # Steps towards the warm-up.
        self._credit = 0.0
        self._barren = 0  # Steps since replay last had a window to draw.
        self._transfer, self._decoders = transfer, decoders
        self._threads = ThreadPoolExecutor(max(decoders, 1))
        self._ahead: deque[tuple[Future[PendingBatch], Array]] = deque()

    @property
    def is_warm(self) -> bool:
        return self._gathered >= self.warmup

    @property
    def can_train(self) -> bool:
        return self._credit >= self._batch_steps and self.replay.can_sample

    @property
    def must_train(self) -> bool:
        return self._ratio > 0 and self.can_train

    @property
    def chunks(self) -> Sequence[StoredChunk]:
        return self.replay.ring.chunks

    def pause(self) -> None:
        wait([future for future, _ in self._ahead])

    def add(self, chunk: Chunk, lag: int) -> None:
        self.replay.add(chunk)
        self._gathered += chunk.steps
        if self._ratio:
            self._credit += self._ratio * min(chunk.steps, max(self._gathered - self.warmup, 0))
        elif self.is_warm:
            self._credit = _UNPACED_UPDATES * self._batch_steps
        self._barren = 0 if self.replay.can_sample else self._barren + chunk.steps
        if self._barren > _BARREN_TURNOVERS * (capacity := self.replay.ring.capacity):
            raise RbiError(
                f"A replay of {capacity:,} steps drops each environment's steps before they make a "
                "whole window. Raise replay.capacity, or use fewer actors or --n-envs."
            )

    def serve(self, groundwork: Groundwork | None = None) -> SampledBatch:
        self._credit -= self._batch_steps
        if self._decoders:
            while len(self._ahead) <= _BATCHES_AHEAD:
                batch, keys = self.replay.sample_compressed()
                self._ahead.append((self._threads.submit(self._get_ready, batch, groundwork), keys))
            future, keys = self._ahead.popleft()
            pending = future.result()
        else:
            batch, keys = self.replay.sample_compressed()
            pending = self._transfer.send(batch)
        return SampledBatch(self._transfer.receive(pending), self._batch_steps, keys)

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        self.replay.update_priorities(keys, priorities)

    def gauges(self) -> dict[str, float]:
        steps = self.replay.ring.steps
        return {"replay/steps": steps, "replay/bytes_per_step": self.replay.nbytes / max(steps, 1)}

    def state(self) -> Packed:
        replay, priorities = self.replay.state()
        values = {"gathered": self._gathered, "credit": self._credit, "replay": replay}
        return Packed({"priorities": priorities}, values | {"replay_steps": self.replay.ring.steps})

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        """If too few of the `chunks` are left, the warm-up fills replay up again."""
        values = state.values
        self.replay.restore(values["replay"], state.arrays["priorities"], chunks)
        self._gathered, self._credit = values["gathered"], values["credit"]
        if self.replay.ring.steps < values["replay_steps"]:
            self._gathered = self.replay.ring.steps
            message = "Replay holds %s of the %s steps that it held at the checkpoint."
            _log.warning(message, f"{self._gathered:,}", f"{values['replay_steps']:,}")
        if not self.is_warm:
            self._credit = 0.0

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._goals:
            self._goals.close()

    def _get_ready(self, batch: Gathered, groundwork: Groundwork | None) -> PendingBatch:
        pending = self._transfer.send(batch)
        return PendingBatch(groundwork(pending.tensors)) if groundwork else pending


class OnPolicySource:
    """Trains as soon as it holds a batch of steps that are fresh enough, whoever played them."""

    warmup, is_warm, chunks = 0, True, ()

    def __init__(self, batch_spec: BatchSpec, stack: int, transfer: DeviceTransfer) -> None:
        self._batch_spec, self._transfer = batch_spec, transfer
        self._rollouts = WholeEpisodes(stack) if batch_spec.whole_episodes else Rollouts(stack)
        self._unserved = 0

    @property
    def fresh_steps(self) -> int:
        return self._rollouts.steps

    @property
    def can_train(self) -> bool:
        return self.fresh_steps >= self._batch_spec.batch

    @property
    def must_train(self) -> bool:
        return self.can_train

    def add(self, chunk: Chunk, lag: int) -> None:
        self._rollouts.add(chunk, is_fresh=lag <= self._batch_spec.max_lag)
        self._unserved += chunk.steps

    def serve(self, groundwork: Groundwork | None = None) -> SampledBatch:
        steps, pending = self.fresh_steps, self._transfer.send(self._rollouts.take())
        self._unserved -= steps
        return SampledBatch(self._transfer.receive(pending), steps, np.zeros(0))

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        pass

    def pause(self) -> None:
        pass

    def gauges(self) -> dict[str, float]:
        return {"actors/dropped_steps": self._unserved - self._rollouts.held}

    def state(self) -> Packed:
        """A resume starts new episodes, so the steps of an unfinished batch count as dropped."""
        return Packed({}, {"dropped": self._unserved})

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        self._unserved = state.values["dropped"]

    def close(self) -> None:
        pass
