"""The manifest, a small file that is written last and so commits a checkpoint."""

from typing import Annotated, NamedTuple, TypeAlias

from pydantic import BaseModel, Field

from rbi.runs.checksummed import Checksummed

FileName: TypeAlias = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
"""A plain file name, which can't lead out of its folder."""
Packs: TypeAlias = dict[FileName, Annotated[list[tuple[int, int]], Field(min_length=1)]]
"""For each file of the replay buffer, the number and the size in bytes of each of its chunks."""


class Counters(NamedTuple):
    """How far a run has come. The seconds are those spent running, over all launches."""

    step: int
    updates: int
    seconds: float


class EvalSnapshot(BaseModel):
    """Weights that were queued for evaluation, and the mean score of each mode once it is known."""

    moment: Counters
    snapshot: FileName
    means: dict[str, float] = {}

    @property
    def score(self) -> float:
        """The mean score of the algorithm's first evaluation mode."""
        return next(iter(self.means.values()))


class EvalState(BaseModel):
    """The evaluations that are pending, and the finished ones that matter."""

    pending: list[EvalSnapshot] = []
    last: EvalSnapshot | None = None
    best: EvalSnapshot | None = None
    kept: list[EvalSnapshot] = []
    """The periodic snapshots that `checkpoint.snapshots` asks for."""


class Manifest(Checksummed):
    """The counters of a checkpoint, and the files that belong to it."""

    moment: Counters
    weights: FileName
    evaluations: EvalState
    replay: Packs
    log_sizes: dict[str, int]
    """The size of each log file, as `tables.settle_logs` counts it."""

    @property
    def snapshots(self) -> set[str]:
        """The names of all files of weights that this checkpoint needs."""
        kept = [*self.evaluations.pending, *self.evaluations.kept, self.evaluations.best]
        return {self.weights} | {evaluation.snapshot for evaluation in kept if evaluation}
