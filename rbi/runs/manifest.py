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


class Rating(NamedTuple):
    """A rating on Elo's scale, with its standard deviation."""

    mean: float
    deviation: float


class PoolMember(BaseModel):
    """A snapshot that self-play uses as an opponent."""

    step: int
    snapshot: FileName
    rating: Rating
    beaten: float = 0.5
    """A moving average of the learner's outcomes against it: 1 for a win, and 0.5 for a draw."""


class EvalSnapshot(BaseModel):
    """Weights that were queued for evaluation, and the mean score of each mode once it is known."""

    moment: Counters
    snapshot: FileName
    means: dict[str, float] = {}
    opponents: list[PoolMember] = []
    """While it is pending, the members of the pool that it has to play."""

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
    pool: list[PoolMember] = []
    """The opponents of self-play, oldest first."""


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
        state = self.evaluations
        opponents = [member for evaluation in state.pending for member in evaluation.opponents]
        kept = (*state.pending, *state.kept, state.best, *state.pool, *opponents)
        return {self.weights} | {one.snapshot for one in kept if one}
