"""The manifest: the small file whose appearance commits a checkpoint."""

from typing import Annotated, NamedTuple, TypeAlias

from pydantic import BaseModel, Field

from rbi.runs.checksummed import Checksummed

FileName: TypeAlias = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Packs: TypeAlias = dict[FileName, Annotated[list[tuple[int, int]], Field(min_length=1)]]
"""Replay files, each with the number and the size of its chunks."""


class Counters(NamedTuple):
    """A point in a run. The seconds are those spent running, over all launches."""

    step: int
    updates: int
    seconds: float


class EvalSnapshot(BaseModel):
    """Weights that were put up for evaluation, and the mean score of each mode once it is known."""

    moment: Counters
    snapshot: FileName
    means: dict[str, float] = {}

    @property
    def score(self) -> float:
        return next(iter(self.means.values()))


class EvalState(BaseModel):
    """Where evaluation stands."""

    pending: list[EvalSnapshot] = []
    last: EvalSnapshot | None = None
    best: EvalSnapshot | None = None
    kept: list[EvalSnapshot] = []
    """The periodic snapshots."""


class Manifest(Checksummed):
    moment: Counters
    weights: FileName
    evaluations: EvalState
    replay: Packs
    log_sizes: dict[str, int]
    """The bytes that each log file held."""

    @property
    def snapshots(self) -> set[str]:
        kept = [*self.evaluations.pending, *self.evaluations.kept, self.evaluations.best]
        return {self.weights} | {evaluation.snapshot for evaluation in kept if evaluation}
