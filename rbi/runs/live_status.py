"""What a live learner reports about itself, for `rbi list` and `rbi status`."""

from typing import Literal

from pydantic import BaseModel


class Process(BaseModel):
    """The learner or one of its workers, with its current speed."""

    role: str
    number: int
    pid: int
    steps_per_second: float | None = None
    updates_per_second: float | None = None


class LiveStatus(BaseModel):
    """The progress of a live run, as its learner last published it."""

    steps: int
    phase: str
    seconds_left: float | None
    score: float | None
    best_score: float | None
    learner_waiting: float
    """The fraction of its time in which the learner had nothing to do."""
    bottleneck: Literal["learner", "actors", "evaluation"]
    processes: list[Process]
    evaluation: str | None = None
    """How far the evaluation in progress has come, in words."""
