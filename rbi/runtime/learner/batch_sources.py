"""What turns chunks into batches and paces the learner, and its on-policy form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from rbi.experience.chunk import Chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.ring import StoredChunk
from rbi.experience.rollouts import Rollouts
from rbi.experience.whole_episodes import WholeEpisodes
from rbi.interfaces import Array, Batch, BatchSpec, Preprocess
from rbi.runs.packing import Packed
from rbi.runtime.learner.device_transfer import DeviceTransfer

_ROLLOUT_MULTIPLE = 8
Preprocessor: TypeAlias = Callable[[int], Preprocess | None]
"""Gives the work that can be done already on the batch for so many updates ahead."""


class SampledBatch(NamedTuple):
    batch: Batch
    steps: int
    """How many steps are trained on."""
    keys: Array | None = None
    """[B], the windows' keys in the replay buffer, for their new priorities."""


class BatchSource(ABC):
    """Takes in chunks, says when the learner can or must train, and gives it batches."""

    replay: ReplayBuffer | None = None
    warmup = 0
    """Steps that the actors have to collect before the first update."""
    counts_trained_steps = False
    """There are no actors, so the run's steps are those that are trained on."""
    initial_chunks: Sequence[Chunk] = ()
    """Experience that is there from the start, for the normalisers."""
    pads_rollouts = False
    """On-policy batches are padded to a few lengths, so that a compiled step fits them."""

    @property
    def is_warm(self) -> bool:
        return True

    @property
    @abstractmethod
    def can_train(self) -> bool: ...

    @property
    def must_train(self) -> bool:
        """Whether the learner has to train before it takes in more steps."""
        return self.can_train

    @property
    def fresh_steps(self) -> int:
        """On-policy steps that wait to be trained on."""
        return 0

    @property
    def chunks(self) -> Sequence[StoredChunk]:
        """The chunks that a checkpoint has to keep."""
        return self.replay.ring.chunks if self.replay else ()

    def add_data(self) -> Iterable[Chunk]:
        """Take in the data that a new run's replay buffer is given, and return its chunks."""
        return ()

    @abstractmethod
    def add(self, chunk: Chunk, lag: int) -> None:
        """Take in a chunk whose actor's weights were `lag` updates old."""

    @abstractmethod
    def sample(self, preprocessor: Preprocessor) -> SampledBatch:
        """Return the next batch, on the learner's device."""

    def validation_batches(self) -> Iterable[Batch]:
        """Return the held-out steps of a data set."""
        return ()

    @abstractmethod
    def gauges(self) -> dict[str, float]:
        """Return metrics of the source's present state."""

    @abstractmethod
    def state(self) -> Packed:
        """Return what a checkpoint needs, apart from `chunks`."""

    @abstractmethod
    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        """Return to a `state`, given those of its numbered chunks that could be read."""

    def close(self) -> None:  # noqa: B027
        """End the source's threads, if it has any."""


class OnPolicySource(BatchSource):
    """Hands each step over once, as soon as a batch of steps has come from any of the actors."""

    def __init__(self, batch_spec: BatchSpec, stack: int, transfer: DeviceTransfer) -> None:
        self._batch_spec, self._transfer = batch_spec, transfer
        self._rollouts = WholeEpisodes(stack) if batch_spec.whole_episodes else Rollouts(stack)
        self._untrained_steps = 0

    @property
    def fresh_steps(self) -> int:
        return self._rollouts.steps

    @property
    def can_train(self) -> bool:
        return self.fresh_steps >= self._batch_spec.batch

    def add(self, chunk: Chunk, lag: int) -> None:
        self._rollouts.add(chunk, is_fresh=lag <= self._batch_spec.max_lag)
        self._untrained_steps += chunk.steps

    def sample(self, preprocessor: Preprocessor) -> SampledBatch:
        steps = self.fresh_steps
        self._untrained_steps -= steps
        multiple = _ROLLOUT_MULTIPLE if self.pads_rollouts else 1
        return SampledBatch(self._transfer.load(self._rollouts.take(multiple)), steps)

    def gauges(self) -> dict[str, float]:
        return {"actors/dropped_steps": self._untrained_steps - self._rollouts.held}

    def state(self) -> Packed:
        # A resume starts new episodes, so the steps of an unfinished batch count as dropped.
        return Packed({}, {"dropped": self._untrained_steps})

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        self._untrained_steps = state.values["dropped"]
