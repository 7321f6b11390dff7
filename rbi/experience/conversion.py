"""Converting the chunks of a data set or of another run into those that this run's actors send."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rbi.errors import RbiError
from rbi.experience.chunk import Chunk, FieldSpec, Origin, Segment, encode_chunk
from rbi.experience.fields import POLICY, PRIORITY, is_observation
from rbi.interfaces import HIDDEN_STATE, ActionSpec, Array

_FIRST_STREAM = 2**53
"""Actors' stream ids are below this, so the data is never linked to their rows."""


class Part(NamedTuple):
    """A chunk of the data, and the places of its rows in the data's streams."""

    segments: Sequence[Segment]
    chunk: Chunk


def as_one_stream(chunks: Iterable[Chunk]) -> Iterator[Part]:
    """Yield the chunks of whole episodes as if one environment had played them in turn."""
    start = 0
    for chunk in chunks:
        yield Part([Segment(0, start, chunk.rows)], chunk)
        start += chunk.rows


def converted(
    parts: Iterable[Part], specs: Mapping[str, FieldSpec], actions: ActionSpec
) -> Iterator[Chunk]:
    """Yield the data as chunks with the fields `specs`, and then chunks that end its streams."""
    streams: dict[int, int] = {}
    ends: dict[int, int] = {}
    for old_segments, chunk in parts:
        segments = []
        for stream, start, rows in old_segments:
            stream = streams.setdefault(stream, _FIRST_STREAM + len(streams))
            segments.append(Segment(stream, start, rows))
            ends[stream] = start + rows
        yield Chunk(encode_chunk(segments, converted_rows(chunk, specs, actions), Origin()))
    # A row after a gap tells the replay buffer that a stream's last windows will get no more rows.
    blank = {name: np.zeros((1, *spec.shape), spec.dtype) for name, spec in specs.items()}
    blank["first"][:] = True
    for stream, end in ends.items():
        yield Chunk(encode_chunk([Segment(stream, end + 1, 1)], blank, Origin()))


def converted_rows(
    chunk: Chunk, specs: Mapping[str, FieldSpec], actions: ActionSpec
) -> dict[str, Array]:
    """Return a chunk's rows [N, ...] with the fields `specs`, or raise RbiError if it can't be.

    Hidden states and priorities belong to another network, so they become zeros: the state at the
    start of an episode, and the highest priority so far.
    """
    _require_same_spaces(chunk, specs, actions)
    rows, sizes = {}, _choice_counts(actions)
    for name, (dtype, shape, _) in specs.items():
        if name in (HIDDEN_STATE, PRIORITY):
            rows[name] = np.zeros((chunk.rows, *shape), dtype)
        elif name in chunk and chunk.specs[name].shape == shape:
            rows[name] = chunk[name].astype(dtype, copy=False)
        elif name == POLICY and not actions.numbers and shape == (math.prod(sizes),):
            taken = np.ravel_multi_index(tuple(_choices(chunk, actions).T), sizes)
            rows[name] = np.zeros((chunk.rows, *shape), dtype)
            rows[name][np.arange(chunk.rows), taken] = ~chunk["first"]
        else:
            raise RbiError(
                f"This algorithm's policy stores {name!r} of shape {list(shape)} with each step, "
                "and the data has no such values. Take the data from a run of an algorithm that "
                "stores them too, or compute them in the trainer."
            )
    return rows


def _require_same_spaces(chunk: Chunk, specs: Mapping[str, FieldSpec], actions: ActionSpec) -> None:
    """Raise RbiError unless the chunk's observations and actions are of this run's kind."""
    theirs, ours = (
        {
            name: f"{spec.dtype} {list(spec.shape)}"
            for name, spec in one.items()
            if is_observation(name) or name == "action"
        }
        for one in (chunk.specs, specs)
    )
    if theirs != ours:
        problem = f"holds {theirs}, but this run has {ours}"
    elif ((choices := _choices(chunk, actions)) < 0).any() or (
        choices >= _choice_counts(actions)
    ).any():
        problem = "holds actions that this run's environment does not have"
    else:
        return
    raise RbiError(f"The data {problem}. Leave out the env settings that change the spaces.")


def _choice_counts(actions: ActionSpec) -> tuple[int, ...]:
    """Return the number of choices in each of an action's P discrete parts."""
    return (actions.size,) if actions.kind == "Discrete" else actions.parts


def _choices(chunk: Chunk, actions: ActionSpec) -> Array:
    """Return the discrete parts [N, P] of a chunk's actions."""
    return chunk["action"].reshape(chunk.rows, -1)[:, : len(_choice_counts(actions))]
