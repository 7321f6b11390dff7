"""The messages between a thin client and the server: the wire protocol."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from rbi.errors import RbiError
from rbi.interfaces import Array

METHOD = "/rbi.v1.Play/Step"
TOKEN = "rbi-token-bin"
"""The gRPC metadata key that carries the access token."""
ACTION = "action"
HOLD_SECONDS = 2.0
"""The server replies within this time, if only to tell the client to wait."""

_Count = Annotated[int, Field(ge=0, lt=2**53)]


class Step(BaseModel, extra="forbid"):
    """The result of one environment step, apart from the observation."""

    reward: FiniteFloat
    terminated: bool
    truncated: bool
    score: FiniteFloat
    """The episode's score so far. The client sums it, so that it survives a server restart."""
    length: _Count
    info: dict[str, float] = {}


class Call(BaseModel, extra="forbid"):
    """A client's request, sent with the observation. Without a `step`, it starts an episode."""

    client: Annotated[str, Field(min_length=1, max_length=64)]
    number: _Count
    """The sequence number. A retried call keeps it, so that its step is recorded only once."""
    real_time: bool = False
    rank: Annotated[float, Field(ge=0, le=1)] | None = None
    exploration: dict[str, Any] = {}
    step: Step | None = None
    leaving: bool = False


class Reply(BaseModel):
    """The server's response. The next action comes with it if "ready" and the episode continues."""

    state: Literal["ready", "wait", "finished"]
    dropped_steps: int = 0
    """How many of the client's steps were dropped since the last reply."""
    action_layout: str | list[Any] | dict[str, Any] = ACTION
    """The name of the action's array, or for a Tuple or a Dict its parts' names, nested alike."""


def require_grpc() -> None:
    """Raise `RbiError` unless the optional package grpcio is installed."""
    try:
        import grpc  # noqa: F401
    except ImportError as error:
        raise RbiError(
            "Thin clients need gRPC: pip install grpcio, or rbi's extra `grpc`."
        ) from error


def as_arrays(name: str, value: Any) -> dict[str, Array]:
    """Flatten a value of any Gymnasium space into arrays, named `name/part` if it is nested."""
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


def split_action(action: Any, name: str = ACTION) -> tuple[Any, dict[str, Array]]:
    """Return an action's `Reply.action_layout`, and its arrays by name."""
    if not isinstance(action, tuple | dict):
        return name, {name: np.asarray(action)}
    values = action.values() if isinstance(action, dict) else action
    parts = [split_action(value, f"{name}/{i}") for i, value in enumerate(values)]
    layouts = [layout for layout, _ in parts]
    arrays = {key: array for _, named in parts for key, array in named.items()}
    return dict(zip(action, layouts, strict=True)) if isinstance(action, dict) else layouts, arrays


def join_action(layout: Any, arrays: Mapping[str, Array]) -> Any:
    """Rebuild an action: `split_action` in reverse. Return None if no action was sent."""
    if isinstance(layout, dict):
        return {key: join_action(part, arrays) for key, part in layout.items()}
    if isinstance(layout, list):
        return tuple(join_action(part, arrays) for part in layout)
    array = arrays.get(layout)
    return array.item() if array is not None and not array.ndim else array


def as_plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with numpy's scalars and arrays converted to Python numbers and lists."""
    return json.loads(json.dumps(dict(values), default=lambda value: value.tolist()))


def describe_error(error: ValidationError) -> str:
    """Return one sentence about the first field that failed validation."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'The call'}: {problem['msg']}."
