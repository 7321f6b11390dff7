"""Batches from a data set, alone or beside on-policy ones."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rbi.errors import DamagedError, RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.logged import DatasetBuffer
from rbi.interfaces import Array, Batch, BatchSpec, DataPlan
from rbi.runs.data_sets import DataSet
from rbi.runs.packing import Packed
from rbi.runtime.common.seeds import learner_generator
from rbi.runtime.learner.batch_sources import (
    BatchSource,
    OnPolicySource,
    Preprocessor,
    SampledBatch,
)
from rbi.runtime.learner.device_transfer import DeviceTransfer

_VALIDATION_STEPS = 4096
_NORMALISER_CHUNKS = 200
_PASS_BATCH = 512


def split_sizes(plan: DataPlan, available: int) -> tuple[int, int]:
    """Return the numbers of episodes to train on and to hold out."""
    if (used := plan.episodes or available) > available:
        raise RbiError(f"{plan.path} has {available:,} episodes. Lower data.episodes to that.")
    if (held_out := math.ceil(round(plan.validation * used, 6))) >= used:
        raise RbiError(
            f"Of {used} episode(s), data.validation = {plan.validation} leaves none to train on. "
            "Use more episodes, or lower it."
        )
    return used - held_out, held_out


def trained_episodes(plan: DataPlan, available: int, seed: int) -> Array:
    """Return the indices of the episodes that the `DatasetSource` of a run trains on."""
    return learner_generator(seed)[0].permutation(available)[: split_sizes(plan, available)[0]]


class DatasetSource(BatchSource):
    """Samples a data set uniformly. It holds out whole episodes, since near steps are too alike."""

    counts_trained_steps, can_train, must_train = True, True, False

    def __init__(
        self,
        batch_spec: BatchSpec,
        plan: DataPlan,
        stack: int,
        rng: np.random.Generator,
        transfer: DeviceTransfer,
    ) -> None:
        self._batch, self._rng, self._transfer = batch_spec.batch, rng, transfer
        episodes = list(DataSet(plan.path).episodes())
        trained, held_out = split_sizes(plan, len(episodes))
        episodes = [episodes[i] for i in rng.permutation(len(episodes))]
        # From opposite ends, so that a smaller data.episodes gives subsets of both.
        form = stack, plan.learnt_rewards, plan.one_step
        self._training = DatasetBuffer(episodes[:trained], *form)
        self.initial_chunks = [*itertools.chain(*episodes[:trained])][:_NORMALISER_CHUNKS]
        self._validation: list[tuple[DatasetBuffer, Array]] = []
        if held_out:
            logged = DatasetBuffer(episodes[-held_out:], *form)
            steps = rng.permutation(logged.steps)[:_VALIDATION_STEPS]
            parts = np.array_split(steps, math.ceil(len(steps) / batch_spec.batch))
            self._validation = [(logged, part) for part in parts]
        self._sizes = {"data/episodes": trained, "data/steps": len(self._training.steps)}

    def add(self, chunk: Chunk, lag: int) -> None:
        raise DamagedError("this run learns from a data set alone")

    def sample(self, preprocessor: Preprocessor) -> SampledBatch:
        return SampledBatch(self.sample_steps(self._batch), self._batch)

    def sample_steps(self, count: int) -> Batch:
        """Return a batch of this many training steps."""
        steps = self._rng.choice(self._training.steps, count)
        return self._transfer.load(self._training.batch(steps))

    def training_batches(self) -> Iterable[Batch]:
        """Return every step that is trained on, once."""
        steps = self._training.steps
        parts = np.array_split(steps, math.ceil(len(steps) / _PASS_BATCH))
        return (self._transfer.load(self._training.batch(part)) for part in parts)

    def validation_batches(self) -> Iterable[Batch]:
        return (self._transfer.load(logged.batch(steps)) for logged, steps in self._validation)

    def gauges(self) -> dict[str, float]:
        return dict(self._sizes)

    def state(self) -> Packed:
        return Packed({}, {"rng": self._rng.bit_generator.state})

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        self._rng.bit_generator.state = state.values["rng"]


class ImitationSource(OnPolicySource):
    """Gives on-policy batches, each with as many steps of a data set."""

    def __init__(
        self, batch_spec: BatchSpec, stack: int, transfer: DeviceTransfer, data: DatasetSource
    ) -> None:
        super().__init__(batch_spec, stack, transfer)
        self._data = data

    def sample(self, preprocessor: Preprocessor) -> SampledBatch:
        batch, steps, _ = super().sample(preprocessor)
        return SampledBatch(replace(batch, expert=self._data.sample_steps(steps)), steps)

    def gauges(self) -> dict[str, float]:
        return super().gauges() | self._data.gauges()

    def state(self) -> Packed:
        return Packed({}, {**super().state().values, **self._data.state().values})

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        super().restore(state, chunks)
        self._data.restore(state, chunks)
