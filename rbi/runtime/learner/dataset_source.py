"""Batches from a data set."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rbi.algorithms.common.tensor_dict import with_prefixes
from rbi.errors import DamagedError, RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.logged import LoggedSteps
from rbi.interfaces import EXPERT, Array, BatchSpec, DataPlan, Tensors
from rbi.runs.data_sets import DataSet
from rbi.runs.packing import Packed
from rbi.runtime.learner.batch_sources import Groundwork, OnPolicySource, SampledBatch
from rbi.runtime.learner.device_transfer import DeviceTransfer

_VALIDATION_STEPS = 4096
_OBSERVED_CHUNKS = 200


def split_sizes(plan: DataPlan, available: int) -> tuple[int, int]:
    """The episodes to train on, and those to hold out."""
    if (used := plan.episodes or available) > available:
        raise RbiError(f"{plan.path} has {available:,} episodes. Lower data.episodes to that.")
    if (held_out := math.ceil(round(plan.validation * used, 6))) >= used:
        raise RbiError(
            f"Of {used} episode(s), data.validation = {plan.validation} leaves none to train on. "
            "Use more episodes, or lower it."
        )
    return used - held_out, held_out


class DatasetSource:
    """Whole episodes are held out, since neighbouring steps are too much alike."""

    warmup, is_warm, chunks, fresh_steps, can_train, must_train = 0, True, (), 0, True, False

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
        self._training = LoggedSteps(episodes[:trained], stack, plan.learnt_rewards)
        self.typical: Sequence[Chunk] = [*itertools.chain(*episodes[:trained])][:_OBSERVED_CHUNKS]
        """Some of the training episodes, for the normalisers."""
        self._held_out: list[tuple[LoggedSteps, Array]] = []
        if held_out:
            logged = LoggedSteps(episodes[-held_out:], stack, plan.learnt_rewards)
            steps = rng.permutation(logged.steps)[:_VALIDATION_STEPS]
            parts = np.array_split(steps, math.ceil(len(steps) / batch_spec.batch))
            self._held_out = [(logged, part) for part in parts]
        self._sizes = {"data/episodes": trained, "data/steps": len(self._training.steps)}

    def add(self, chunk: Chunk, lag: int) -> None:
        raise DamagedError("this run learns from a data set alone")

    def serve(self, groundwork: Groundwork | None = None) -> SampledBatch:
        return SampledBatch(self.draw(self._batch), self._batch, np.zeros(0))

    def draw(self, count: int) -> Tensors:
        return self._ship(self._training, self._rng.choice(self._training.steps, count))

    def held_out(self) -> Iterator[Tensors]:
        """The same batches each time."""
        return itertools.starmap(self._ship, self._held_out)

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        pass

    def pause(self) -> None:
        pass

    def gauges(self) -> dict[str, float]:
        return dict(self._sizes)

    def state(self) -> Packed:
        return Packed({}, {"rng": self._rng.bit_generator.state})

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        self._rng.bit_generator.state = state.values["rng"]

    def close(self) -> None:
        pass

    def _ship(self, logged: LoggedSteps, steps: Array) -> Tensors:
        return self._transfer.receive(self._transfer.send(logged.batch(steps)))


class ImitationSource(OnPolicySource):
    """Fresh batches, each with as many steps of a data set."""

    def __init__(
        self, batch_spec: BatchSpec, stack: int, transfer: DeviceTransfer, data: DatasetSource
    ) -> None:
        super().__init__(batch_spec, stack, transfer)
        self._data = data

    def serve(self, groundwork: Groundwork | None = None) -> SampledBatch:
        batch, steps, keys = super().serve(groundwork)
        return SampledBatch(
            {**batch, **with_prefixes(**{EXPERT: self._data.draw(steps)})}, steps, keys
        )

    def gauges(self) -> dict[str, float]:
        return super().gauges() | self._data.gauges()

    def state(self) -> Packed:
        return Packed({}, {**super().state().values, **self._data.state().values})

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        super().restore(state, chunks)
        self._data.restore(state, chunks)
