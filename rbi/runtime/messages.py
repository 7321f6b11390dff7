"""What a learner and its workers tell each other through the store, beside chunks and weights."""

from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from rbi.runs.manifest import FileName

ACTOR, EVALUATOR = "actor", "evaluator"


class Message(BaseModel):
    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class Role(BaseModel, frozen=True):
    """What a launcher tells a worker that it starts."""

    name: str
    players: int | None = None
    """An actor's environments, if not as many as the run's config says."""
    first_slot: int = 0


class Session(Message):
    """All that a worker needs to join. Workers have no config of their own."""

    algorithm: str
    game_id: str
    config: dict[str, Any]
    learner_on_gpu: bool
    launch: int
    generation: int = 0
    """How often this launch had to make the store again."""


class Job(Message):
    """An evaluation to play."""

    step: int
    snapshot: FileName
    mode: str


class Result(Message):
    kind: Literal["result"] = "result"
    job: Job
    scores: list[float]
    lengths: list[int]
    capped: list[bool]
    infos: list[dict[str, float]]


class Failure(Message):
    """A launcher has given up on its workers."""

    kind: Literal["failure"] = "failure"
    text: str


REPORT: TypeAdapter[Result | Failure] = TypeAdapter(Result | Failure)
