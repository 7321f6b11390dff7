"""What a thin client and the server say to each other. docs/reference/formats.md describes it."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from rbi.errors import RbiError
from rbi.interfaces import Array

METHOD = "/rbi.v1.Play/Step"
TOKEN = "rbi-token-bin"
"""The metadata key."""
ACTION = "action"
HOLD_SECONDS = 2.0
"""The server answers within this time, if only to say that the client has to wait."""

_Count = Annotated[int, Field(ge=0, lt=2**53)]


class Step(BaseModel, extra="forbid"):
    """What the last action led to, beside the observation."""

    reward: FiniteFloat
    terminated: bool
    truncated: bool
    score: FiniteFloat
    """The client keeps the episode's totals, so that they outlast a server."""
    length: _Count
    info: dict[str, float] = {}


class Call(BaseModel, extra="forbid"):
    """It goes with the observation's arrays. Without a `step`, it starts an episode."""

    client: Annotated[str, Field(min_length=1, max_length=64)]
    number: _Count
    """A call that is repeated keeps its number, so that its step is recorded once."""
    real_time: bool = False
    rank: Annotated[float, Field(ge=0, le=1)] | None = None
    exploration: dict[str, Any] = {}
    step: Step | None = None
    leaving: bool = False


class Reply(BaseModel):
    """It goes with the next action, if the state is "ready" and the episode goes on."""

    state: Literal["ready", "wait", "finished"]
    dropped_steps: int = 0
    """Since the last reply."""


def require_grpc() -> None:
    try:
        import grpc  # noqa: F401
    except ImportError as error:
        raise RbiError(
            "Thin clients need gRPC: pip install grpcio, or rbi's extra `grpc`."
        ) from error


def as_arrays(name: str, value: Any) -> dict[str, Array]:
    """A value of any Gymnasium space, with `name/part` for each part of a nested one."""
    parts = value.items() if isinstance(value, Mapping) else None
    if parts is None:
        try:
            array = np.asarray(value)
        except ValueError:  # A tuple whose parts differ in shape.
            parts = dict(enumerate(value)).items()
        else:
            if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
                raise RbiError(f"The {name} is {value!r:.80}. Give numbers, or a dict of them.")
            return {name: array}
    return {
        part_name: array
        for key, part in parts
        for part_name, array in as_arrays(f"{name}/{key}", part).items()
    }


def as_plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """With Python's numbers and lists in place of numpy's."""
    return json.loads(json.dumps(dict(values), default=lambda value: value.tolist()))


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'The call'}: {problem['msg']}."
