"""Collects what E environments do into chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rbi.experience.chunk import Episode, Origin, Segment, encode_chunk
from rbi.experience.fields import PRIORITY, is_observation
from rbi.experience.windows import gather_steps
from rbi.interfaces import HIDDEN_STATE, Array, Arrays, BatchSpec

Prioritise = Callable[[Arrays], Array | None]


@dataclass(frozen=True)
class _Rows:
    """Rows [N, ...], each with its environment and its index in that environment's stream."""

    env: Array
    index: Array
    fields: Arrays


class ChunkWriter:
    """Call `begin` when episodes start, `add` after each step, and `flush` for a chunk."""

    def __init__(
        self, streams: Sequence[int], batch_spec: BatchSpec, prioritise: Prioritise
    ) -> None:
        self._streams = streams
        self._batch_spec = batch_spec
        self._prioritise = prioritise
        self._next_index = np.zeros(len(streams), np.int64)
        self._pending: list[_Rows] = []
        self._episodes: list[tuple[int, int, Episode]] = []
        self._note_names: set[str] = set()
        self._tail: list[_Rows] = []

    def begin(self, where: Array, observation: Arrays) -> None:
        """Start an episode at `observation` [E, ...] wherever `where` [E] is true."""
        envs = np.flatnonzero(where)
        fields = {name: values[envs] for name, values in observation.items()}
        self._append(envs, fields | {"first": np.ones(len(envs), bool)})

    def add(self, step: Arrays, notes: Arrays) -> None:
        """Add a step [E, ...] with the observation that it reached. Notes are not shipped."""
        self._note_names.update(notes)
        count = len(self._streams)
        self._append(np.arange(count), {**step, **notes, "first": np.zeros(count, bool)})

    def end(self, env: int, episode: Episode) -> None:
        """Record that the step just added ended this environment's episode."""
        self._episodes.append((env, int(self._next_index[env]) - 1, episode))

    def finish(self, observation: Arrays) -> None:
        """End the streams with empty episodes, so that no window waits for rows that never come."""
        for _ in range(self._batch_spec.length + self._batch_spec.n_step):
            self.begin(np.ones(len(self._streams), bool), observation)

    def flush(self, origin: Origin) -> bytes:
        rows = _join(self._pending)
        fields = {name: v for name, v in rows.fields.items() if name not in self._note_names}
        if HIDDEN_STATE in fields:
            fields[HIDDEN_STATE][~self._keeps_state(rows)] = 0  # Zeros compress to almost nothing.
        if self._batch_spec.sampler == "prioritised":
            fields[PRIORITY] = self._first_priorities(rows)
        counts = np.bincount(rows.env)
        starts = self._next_index - counts
        segments = list(map(Segment, self._streams, starts.tolist(), counts.tolist()))
        place = np.cumsum(counts) - self._next_index
        episodes = [one._replace(row=int(place[env]) + i) for env, i, one in self._episodes]
        # No rows, but every field: the next chunk may hold no step.
        blank = {name: values[:0].copy() for name, values in rows.fields.items()}
        self._pending, self._episodes = [_Rows(rows.env[:0], rows.index[:0], blank)], []
        return encode_chunk(segments, fields, origin, episodes)

    def _append(self, envs: Array, fields: Arrays) -> None:
        self._pending.append(_Rows(envs, self._next_index[envs], fields))
        self._next_index[envs] += 1

    def _keeps_state(self, rows: _Rows) -> Array:
        """The rows whose step can be the first that the learner unrolls."""
        batch_spec = self._batch_spec
        if not batch_spec.on_policy:
            return (rows.index - 1 + batch_spec.burn_in) % batch_spec.stride == 0
        return np.diff(rows.env, prepend=-1) > 0

    def _first_priorities(self, new: _Rows) -> Array:
        """For each new row, the priority of the window that it completes; 0 leaves it open."""
        span = self._batch_spec.length + self._batch_spec.n_step
        light = {
            name: values
            for name, values in new.fields.items()
            if name != HIDDEN_STATE and not is_observation(name)
        }
        rows = _join([*self._tail, _Rows(new.env, new.index, light)])
        recent = rows.index >= self._next_index[rows.env] - span
        tail_fields = {name: values[recent] for name, values in rows.fields.items()}
        self._tail = [_Rows(rows.env[recent], rows.index[recent], tail_fields)]

        priorities = np.zeros(len(new.env), np.float32)
        completing = (new.index >= span) & ((new.index - span) % self._batch_spec.stride == 0)
        if completing.any():
            stream_ends = np.cumsum(np.bincount(rows.env))
            last = ((stream_ends - self._next_index)[new.env] + new.index)[completing]
            windows = gather_steps(rows.fields, last + np.arange(-span, 1)[:, None])
            if (first_priorities := self._prioritise(windows)) is not None:
                priorities[completing] = np.nan_to_num(first_priorities, nan=0, posinf=0)
        return priorities


def _join(groups: Sequence[_Rows]) -> _Rows:
    """All rows, stream by stream. A field that a group lacks is zero there."""
    env = np.concatenate([group.env for group in groups])
    order = np.argsort(env, kind="stable")
    places = np.split(np.argsort(order), np.cumsum([len(group.env) for group in groups])[:-1])
    fields: dict[str, Array] = {}
    for group, place in zip(groups, places, strict=True):
        for name, values in group.fields.items():
            if name not in fields:
                fields[name] = np.zeros((len(env), *values.shape[1:]), values.dtype)
            fields[name][place] = values
    index = np.concatenate([group.index for group in groups])
    return _Rows(env[order], index[order], fields)
