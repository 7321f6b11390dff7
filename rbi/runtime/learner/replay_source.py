"""Batches from a replay buffer, paced by the replay ratio and prepared ahead of their update."""

import dataclasses
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.envs.goals import GoalFunctions
from rbi.errors import RbiError
from rbi.experience.blocks import CompressedStacks
from rbi.experience.chunk import Chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.windows import CompressedBatch
from rbi.interfaces import Array, Arrays, Batch, BatchSpec, Preprocess, ReplayPlan
from rbi.runs.packing import Packed
from rbi.runtime.learner.batch_sources import BatchSource, Preprocessor, SampledBatch
from rbi.runtime.learner.device_transfer import DeviceTransfer

_UNPACED_UPDATES = 100
"""With a replay ratio of 0, the learner makes this many updates after the last chunk."""
_MOST_REFILLS_WITHOUT_SAMPLE = 3
_log = logging.getLogger(__name__)


class _PendingBatch(NamedTuple):
    """A batch that has been sampled, and waits for its update."""

    fields: CompressedBatch
    keys: Array
    get: Callable[[], Batch]


class ReplaySource(BatchSource):
    """Each step after the warm-up earns `ratio` samples of credit, which the updates spend.

    Batches are sampled `lookahead` updates early whether or not threads prepare them, so the
    threads change no result.
    """

    replay: ReplayBuffer

    def __init__(
        self,
        batch_spec: BatchSpec,
        plan: ReplayPlan,
        stack: int,
        rng: np.random.Generator,
        transfer: DeviceTransfer,
        threads: int,
        goals: GoalFunctions | None = None,
    ) -> None:
        self.replay = ReplayBuffer(batch_spec, plan, stack, rng, goals)
        self.warmup, self._plan, self._batch_spec = plan.warmup, plan, batch_spec
        self._transfer, self._goals = transfer, goals
        self._batch_steps = batch_spec.batch * batch_spec.length
        self._collected_steps = self._steps_without_sample = 0
        self._credit = 0.0
        self._pending: deque[_PendingBatch] = deque()
        self._threads = ThreadPoolExecutor(threads) if threads and plan.lookahead else None
        if threads and not plan.lookahead:
            _log.warning(
                "learner.prefetch has no effect while replay.lookahead is 0. Set that to 3, or "
                "learner.prefetch to false."
            )

    @property
    def is_warm(self) -> bool:
        return self._collected_steps >= self._plan.warmup

    @property
    def can_train(self) -> bool:
        return self._credit >= self._batch_steps and self.replay.can_sample

    @property
    def must_train(self) -> bool:
        return self._plan.ratio > 0 and self.can_train

    def add(self, chunk: Chunk, lag: int) -> None:
        self.replay.add(chunk)
        self._collected_steps += chunk.steps
        if ratio := self._plan.ratio:
            after_warmup = max(self._collected_steps - self._plan.warmup, 0)
            self._credit += ratio * min(chunk.steps, after_warmup)
        elif self.is_warm:
            self._credit = _UNPACED_UPDATES * self._batch_steps
        self._steps_without_sample += chunk.steps
        if self.replay.can_sample:
            self._steps_without_sample = 0
        elif self._steps_without_sample > _MOST_REFILLS_WITHOUT_SAMPLE * self._plan.capacity:
            raise RbiError(
                f"A replay buffer of {self._plan.capacity:,} steps drops each environment's steps "
                "before they make a whole window. Raise replay.capacity, or use fewer actors or "
                "actors.num_envs."
            )

    def sample(self, preprocessor: Preprocessor) -> SampledBatch:
        self._credit -= self._batch_steps
        while (ahead := len(self._pending)) <= self._plan.lookahead:
            self._enqueue(*self.replay.sample_compressed(), preprocessor(ahead))
        _, keys, get = self._pending.popleft()
        return SampledBatch(get(), self._batch_steps, keys)

    def wait_for_threads(self) -> None:
        """Wait until the pending batches are prepared, so that a timing has the cores alone."""
        for pending in self._pending if self._threads else ():
            pending.get()

    def gauges(self) -> dict[str, float]:
        steps = self.replay.ring.steps
        return {"replay/steps": steps, "replay/bytes_per_step": self.replay.nbytes / max(steps, 1)}

    def state(self) -> Packed:
        replay, priorities = self.replay.state()
        arrays = {"priorities": priorities}
        values = {
            "gathered": self._collected_steps,
            "credit": self._credit,
            "replay": replay,
            "replay_steps": self.replay.ring.steps,
            "batch_spec": dataclasses.asdict(self._batch_spec),
            "pending": [list(pending.fields) for pending in self._pending],
        }
        for number, (fields, keys, _) in enumerate(self._pending):
            arrays |= with_prefixes(**{f"pending.{number}": {"keys": keys, **_to_arrays(fields)}})
        return Packed(arrays, values)

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        """Return to a `state`. If too few of its chunks are left, the warm-up is repeated."""
        values = state.values
        self.replay.restore(values["replay"], state.arrays["priorities"], chunks)
        self._collected_steps, self._credit = values["gathered"], values["credit"]
        if self.replay.ring.steps < values["replay_steps"]:
            self._collected_steps = self.replay.ring.steps
            message = "Replay holds %s of the %s steps that it held at the checkpoint."
            _log.warning(message, f"{self._collected_steps:,}", f"{values['replay_steps']:,}")
        elif values.get("batch_spec") == dataclasses.asdict(self._batch_spec):
            for number, names in enumerate(values["pending"]):
                arrays = strip_prefix(state.arrays, f"pending.{number}")
                fields = {name: self._from_arrays(arrays, name) for name in names}
                self._enqueue(fields, arrays["keys"], None)
        if not self.is_warm:
            self._credit = 0.0

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        if self._goals:
            self._goals.close()

    def _enqueue(self, fields: CompressedBatch, keys: Array, preprocess: Preprocess | None) -> None:
        """Queue a sampled batch. If there are threads, one of them starts to prepare it."""
        gathered = self._transfer.with_frames(fields, self.replay.ring)
        get: Callable[[], Batch] = partial(self._transfer.load, gathered)
        # With nothing to decompress, handing a batch over would cost more than loading it.
        is_work = any(isinstance(values, CompressedStacks) for values in gathered.values())
        if self._threads and preprocess:
            get = self._threads.submit(lambda: preprocess(self._transfer.load(gathered))).result
        elif self._threads and is_work:
            copying = self._threads.submit(self._transfer.to_device, gathered)
            get = lambda: Batch.from_fields(copying.result()())  # noqa: E731
        self._pending.append(_PendingBatch(fields, keys, get))

    def _from_arrays(self, arrays: Arrays, name: str) -> Array | CompressedStacks:
        """Undo `_to_arrays` for one field."""
        if f"values.{name}" in arrays:
            return arrays[f"values.{name}"]
        data, edges = arrays[f"bytes.{name}"].data, [0, *arrays[f"sizes.{name}"].cumsum()]
        return CompressedStacks(
            spec=self.replay.ring.specs[name],
            shape=tuple(arrays[f"shape.{name}"].tolist()),
            blocks=[data[start:end] for start, end in itertools.pairwise(edges)],
            copies=arrays[f"copies.{name}"],
            frame_index=arrays.get(f"index.{name}"),
        )


def _to_arrays(fields: CompressedBatch) -> dict[str, Array]:
    """Return a sampled batch as plain arrays, with its frames still compressed.

    It is saved whole, since the buffer may have dropped its steps before the checkpoint.
    """
    arrays = {}
    for name, values in fields.items():
        if isinstance(values, CompressedStacks):
            arrays[f"bytes.{name}"] = np.frombuffer(b"".join(values.blocks), np.uint8)
            arrays[f"sizes.{name}"] = np.array([len(block) for block in values.blocks])
            arrays[f"shape.{name}"] = np.array(values.shape)
            arrays[f"copies.{name}"] = values.copies
            if values.frame_index is not None:
                arrays[f"index.{name}"] = values.frame_index
        else:
            arrays[f"values.{name}"] = values
    return arrays
