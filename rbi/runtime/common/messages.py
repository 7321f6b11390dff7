"""The JSON messages that a learner and its workers exchange, besides chunks and weights."""

from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter

from rbi.experience.chunk import Episode
from rbi.interfaces import OUTSIDE
from rbi.runs.manifest import FileName

ACTOR, EVALUATOR, RELAY = "actor", "evaluator", "relay"
POOL = "pool"
"""The evaluation mode in which the algorithm's first mode plays the pool of self-play."""


class Message(BaseModel, ser_json_inf_nan="constants"):
    """The base of all messages. NaN and infinity survive the encoding."""

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class Cluster(BaseModel, frozen=True):
    """A cluster that runs actors. A local relay process connects them to the store."""

    relay: str
    """The module whose `serve` function the relay process runs."""
    address: str
    actors: int | None
    """The number of actors. None starts one for each free CPU."""


class Role(BaseModel, frozen=True):
    """What a launcher tells a worker that it starts: its kind, and any settings of its own."""

    name: str
    num_envs: int | None = None
    """An actor's number of environments, if it differs from the run's config."""
    device: str | None = None
    """The device of an actor's network, if it differs from the run's config."""
    exploration: str = "{}"
    """An actor's `exploration.*` settings that differ from the run's config, as JSON."""
    first_slot: int = 0
    """The lowest slot number that the worker may take."""
    cluster: Cluster | None = None

    def on(self, cluster: Cluster) -> "Role":
        """Return the role of the relay that runs actors of this role on `cluster`."""
        return self.model_copy(update={"name": RELAY, "cluster": cluster})


class Session(Message):
    """All that a worker needs to join a learner. Workers have no config of their own."""

    algorithm: str
    game_id: str
    config: dict[str, Any]
    actors: int
    """The number of actors that a launcher starts by default."""
    launch: int
    """The number of this launch of the run. Each resume is a new launch."""
    generation: int = 0
    """How many times this launch has had to create the store again."""
    needs_caller: bool = False
    """Whether the run uses an object that only the learner and its own workers have."""

    @property
    def is_scored_by_clients(self) -> bool:
        """Whether scores come from thin clients, as there is no environment to evaluate on."""
        return self.game_id.startswith(OUTSIDE) and not self.config["eval.env"]

    def evaluators(self, wanted: int | None = None) -> int:
        """Return how many evaluators to start: `wanted`, or else the config's number."""
        if self.is_scored_by_clients:
            return 0
        return self.config["eval.workers"] if wanted is None else wanted


class Job(Message):
    """A request to evaluate one snapshot of the weights in one mode."""

    step: int
    snapshot: FileName
    mode: str
    opponents: list[FileName] = []
    """The snapshots to play against, in the mode `POOL`."""


class EpisodeResult(NamedTuple):
    """The result of one evaluation episode."""

    score: float
    length: int
    capped: bool
    predicted_value: float
    """The policy's value estimate, averaged over the episode's steps."""
    realised_return: float
    """The discounted return that followed each step, averaged likewise."""
    info: dict[str, float]


class Result(Message):
    """An evaluator's report of a finished job."""

    kind: Literal["result"] = "result"
    job: Job
    episodes: list[EpisodeResult]

    @property
    def scores(self) -> list[float]:
        return [episode.score for episode in self.episodes]


class JobProgress(Message):
    """An evaluator's report of how far it has come with a job."""

    kind: Literal["progress"] = "progress"
    job: Job
    seconds: float
    episodes: int
    """The episodes that have ended."""
    steps: int
    """The length so far of the episodes that are being played."""


class Failure(Message):
    """A launcher's report that it has stopped restarting workers that keep failing."""

    kind: Literal["failure"] = "failure"
    text: str


class ClientStats(Message):
    """A report of thin clients' steps and episodes that reached the learner in no chunk."""

    kind: Literal["tally"] = "tally"
    dropped_steps: int = 0
    episodes: list[tuple[int, Episode]] = []
    """Pairs of a client's slot number and an episode."""


Report: TypeAlias = Result | JobProgress | Failure | ClientStats
REPORT: TypeAdapter[Report] = TypeAdapter(Report)
