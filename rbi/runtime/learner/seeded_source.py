"""Batches from a replay buffer that is given data before the actors' steps, for `--data`."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rbi.envs.goals import GoalFunctions
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.mixed_replay import MixedReplay
from rbi.experience.ring import StoredChunk
from rbi.interfaces import BatchSpec, ReplayPlan
from rbi.runs.packing import Packed
from rbi.runtime.learner.device_transfer import DeviceTransfer
from rbi.runtime.learner.replay_source import ReplaySource

_log = logging.getLogger(__name__)


class ReplayData(NamedTuple):
    """The data that a run's replay buffer is given."""

    read: Callable[[], Iterator[Chunk]]
    """Yields it with the fields of the actors' chunks, the same each time, or raises RbiError."""
    share: float
    """The fraction of each batch that comes from it. With 0, it only starts the buffer off."""


class SeededSource(ReplaySource):
    """The data's chunks are numbered from 0, and checkpoints save them as they do the actors'.

    So a resume reads the data again only if the checkpoint's files lack some of it.
    """

    def __init__(
        self,
        batch_spec: BatchSpec,
        plan: ReplayPlan,
        stack: int,
        rng: np.random.Generator,
        transfer: DeviceTransfer,
        threads: int,
        goals: GoalFunctions | None,
        data: ReplayData,
    ) -> None:
        super().__init__(batch_spec, plan, stack, rng, transfer, threads, goals)
        if data.share:
            self.replay = MixedReplay(batch_spec, plan, stack, rng, goals, data.share)
        self._read, self._data_chunks = data.read, 0

    @property
    def chunks(self) -> Sequence[StoredChunk]:
        kept = self.replay.data.ring.chunks if isinstance(self.replay, MixedReplay) else ()
        return [*kept, *self.replay.ring.chunks]

    def add_data(self) -> Iterable[Chunk]:
        chunks = list(self._read())
        self._data_chunks, steps = len(chunks), sum(chunk.steps for chunk in chunks)
        if isinstance(self.replay, MixedReplay):
            self.replay.keep(chunks)
            _log.info("Each batch takes its share from %s steps of data.", f"{steps:,}")
        else:
            for chunk in chunks:
                self.replay.add(chunk)
            held = self.replay.ring.steps
            _log.info("The replay buffer starts with %s steps of data.", f"{held:,}")
            if held < steps:
                message = "The first %s steps of the data do not fit. Raise replay.capacity."
                _log.warning(message, f"{steps - held:,}")
            self._collected_steps, self.warmup = steps, max(self.warmup - steps, 0)
        return [chunk for chunk in chunks if chunk.steps]

    def gauges(self) -> dict[str, float]:
        data = itertools.takewhile(lambda chunk: chunk.number < self._data_chunks, self.chunks)
        return super().gauges() | {"data/steps": sum(chunk.steps for chunk in data)}

    def state(self) -> Packed:
        arrays, values = super().state()
        own = {"data_chunks": self._data_chunks, "data_warmup": self._plan.warmup - self.warmup}
        return Packed(arrays, values | own)

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        values, found = state.values, dict(chunks)
        self._data_chunks = values["data_chunks"]
        self.warmup = max(self.warmup - values["data_warmup"], 0)
        if lost := {n for n in values["chunks"] if n < self._data_chunks} - found.keys():
            data = self._read_again()
            found |= {number: data[number] for number in lost if data}
        super().restore(state, sorted(found.items()))

    def _read_again(self) -> list[Chunk]:
        """Return the data's chunks. If they are gone, return none, unless they have a share."""
        try:
            if len(chunks := list(self._read())) != self._data_chunks:
                raise RbiError("Some of its files have changed. Restore them from a copy.")
        except RbiError as error:
            problem = f"The checkpoint lacks some of the data, which can't be read again. {error}"
            if isinstance(self.replay, MixedReplay):
                raise RbiError(problem) from error
            _log.warning("%s Going on without it.", problem)
            return []
        return chunks
