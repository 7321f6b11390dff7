"""What a learner and its workers tell each other through the store, beside chunks and weights."""

from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter

from rbi.experience.chunk import Episode
from rbi.interfaces import OUTSIDE
from rbi.runs.manifest import FileName

ACTOR, EVALUATOR, RELAY = "actor", "evaluator", "relay"


class Message(BaseModel, ser_json_inf_nan="constants"):
    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class Cluster(BaseModel, frozen=True):
    """Other machines for actors, which a relay stands in for at the store."""

    relay: str
    """The module whose `serve` the relay runs."""
    address: str
    actors: int | None
    """By default, one for each free CPU."""


class Role(BaseModel, frozen=True):
    """What a launcher tells a worker that it starts."""

    name: str
    players: int | None = None
    """An actor's environments, if not as many as the run's config says."""
    device: str | None = None
    """Likewise where its network runs."""
    exploration: str = "{}"
    """Likewise its `exploration.*` settings, as JSON."""
    first_slot: int = 0
    cluster: Cluster | None = None

    def on(self, cluster: Cluster) -> "Role":
        """The relay for actors of this role."""
        return self.model_copy(update={"name": RELAY, "cluster": cluster})


class Session(Message):
    """All that a worker needs to join. Workers have no config of their own."""

    algorithm: str
    game_id: str
    config: dict[str, Any]
    actors: int
    """How many a launcher starts, if it is not told."""
    launch: int
    generation: int = 0
    """How often this launch had to make the store again."""

    @property
    def is_scored_by_clients(self) -> bool:
        """There is no environment to evaluate on."""
        return self.game_id.startswith(OUTSIDE) and not self.config["eval.env"]

    def evaluators(self, wanted: int | None = None) -> int:
        if self.is_scored_by_clients:
            return 0
        return self.config["eval.workers"] if wanted is None else wanted


class Job(Message):
    """An evaluation to play."""

    step: int
    snapshot: FileName
    mode: str


class EpisodeResult(NamedTuple):
    """An evaluation's episode."""

    score: float
    length: int
    capped: bool
    predicted_value: float
    """The mean over its steps, as is the discounted return that followed them."""
    realised_return: float
    info: dict[str, float]


class Result(Message):
    kind: Literal["result"] = "result"
    job: Job
    episodes: list[EpisodeResult]

    @property
    def scores(self) -> list[float]:
        return [episode.score for episode in self.episodes]


class Failure(Message):
    """A launcher has given up on its workers."""

    kind: Literal["failure"] = "failure"
    text: str


class ClientStats(Message):
    """What thin clients did that no chunk tells of."""

    kind: Literal["tally"] = "tally"
    dropped_steps: int = 0
    episodes: list[tuple[int, Episode]] = []
    """Each with its client's slot."""


Report: TypeAlias = Result | Failure | ClientStats
REPORT: TypeAdapter[Report] = TypeAdapter(Report)
