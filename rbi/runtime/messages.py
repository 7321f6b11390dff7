"""What a learner and its workers tell each other through the store, beside chunks and weights."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter

from rbi.runs.manifest import FileName

ACTOR, EVALUATOR = "actor", "evaluator"


class Message(BaseModel, ser_json_inf_nan="constants"):
    def encode(self) -> bytes:
        return self.model_dump_json().encode()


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


class Job(Message):
    """An evaluation to play."""

    step: int
    snapshot: FileName
    mode: str


class Played(NamedTuple):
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
    episodes: list[Played]

    @property
    def scores(self) -> list[float]:
        return [episode.score for episode in self.episodes]


class Failure(Message):
    """A launcher has given up on its workers."""

    kind: Literal["failure"] = "failure"
    text: str


REPORT: TypeAdapter[Result | Failure] = TypeAdapter(Result | Failure)
