"""The chunk writer, with which an actor collects the steps of its E environments into chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rbi.experience.chunk import Episode, Origin, Segment, encode_chunk
from rbi.experience.fields import PRIORITY, is_observation
from rbi.experience.windows import gather_steps
from rbi.interfaces import HIDDEN_STATE, Array, Arrays, BatchSpec

Prioritise = Callable[[Arrays], Array | None]
"""A function from windows of steps [T, B, ...] to their initial priorities [B], or None."""


@dataclass
class _Rows:
    """Rows [N, ...], each with its environment and its index in that environment's stream."""

    env: Array
    index: Array
    fields: Arrays


class ChunkWriter:
    """Buffers the rows of E streams, and encodes them as a chunk on request.

    Call `begin` when episodes start, `add` after each step, and `flush` to get a chunk.
    """

    def __init__(
        self, streams: Sequence[int], batch_spec: BatchSpec, prioritise: Prioritise
    ) -> None:
        self._streams = streams
        self._batch_spec = batch_spec
        self._prioritise = prioritise
        self._next_index = np.zeros(len(streams), np.int64)
        self._every_env, self._none_first = np.arange(len(streams)), np.zeros(len(streams), bool)
        self._pending: list[_Rows] = []
        self._episodes: list[tuple[int, int, Episode]] = []  # With environment and row index.
        self._info_names: set[str] = set()
        self._tail: list[_Rows] = []  # The last rows flushed, since windows span chunks.

    def begin(self, where: Array, observation: Arrays) -> None:
        """Start an episode at `observation` [E, ...] wherever `where` [E] is true."""
        envs = np.flatnonzero(where)
        fields = {name: values[envs] for name, values in observation.items()}
        self._append(envs, fields | {"first": np.ones(len(envs), bool)})

    def add(self, step: Arrays, policy_info: Arrays, idle: Array | None = None) -> None:
        """Add a step [E, ...], which includes the observation that it led to.

        `policy_info` is used only to compute initial priorities, and is left out of the chunk.
        Environments that are `idle` [E] took no step, and get no row.
        """
        self._info_names.update(policy_info)
        envs, fields = self._every_env, {**step, **policy_info, "first": self._none_first}
        if idle is not None:
            envs = envs[~idle]
            fields = {name: values.take(envs, axis=0) for name, values in fields.items()}
        self._append(envs, fields)

    def end(self, env: int, episode: Episode) -> None:
        """Record that the step just added ended this environment's episode."""
        self._episodes.append((env, int(self._next_index[env]) - 1, episode))

    def finish(self, observation: Arrays) -> None:
        """End the streams, so that their last steps can be sampled.

        It pads them with empty episodes, or the last windows would wait for rows that never come.
        """
        for _ in range(self._batch_spec.length + self._batch_spec.n_step):
            self.begin(np.ones(len(self._streams), bool), observation)

    def flush(self, origin: Origin) -> bytes:
        """Encode the rows added since the last flush as a chunk, and return its bytes."""
        rows = _join(self._pending)
        fields = {name: v for name, v in rows.fields.items() if name not in self._info_names}
        if HIDDEN_STATE in fields:
            # Zeros compress to almost nothing.
            fields[HIDDEN_STATE][~self._needs_hidden_state(rows)] = 0
        if self._batch_spec.sampler == "prioritised":
            fields[PRIORITY] = self._initial_priorities(rows)
        counts = np.bincount(rows.env)
        starts = self._next_index - counts
        segments = list(map(Segment, self._streams, starts.tolist(), counts.tolist()))
        offsets = (np.cumsum(counts) - self._next_index).tolist()  # From stream to chunk.
        episodes = [Episode(offsets[env] + i, *episode[1:]) for env, i, episode in self._episodes]
        # Keep every field, with no rows, in case the next chunk holds no step to define them.
        blank = {name: values[:0].copy() for name, values in rows.fields.items()}
        self._pending, self._episodes = [_Rows(rows.env[:0], rows.index[:0], blank)], []
        return encode_chunk(segments, fields, origin, episodes)

    def _append(self, envs: Array, fields: Arrays) -> None:
        self._pending.append(_Rows(envs, index := self._next_index[envs], fields))
        self._next_index[envs] = index + 1

    def _needs_hidden_state(self, rows: _Rows) -> Array:
        """Return which rows [N] need their hidden state: those where an unroll can start."""
        batch_spec = self._batch_spec
        if not batch_spec.on_policy:
            return (rows.index - 1 + batch_spec.burn_in) % batch_spec.stride == 0
        return np.diff(rows.env, prepend=-1) > 0

    def _initial_priorities(self, new: _Rows) -> Array:
        """Return, for each new row [N], the initial priority of the window that it completes.

        A 0 means that there is none, and the replay buffer then uses its highest priority.
        """
        span = self._batch_spec.length + self._batch_spec.n_step
        step_fields = {
            name: values
            for name, values in new.fields.items()
            if name != HIDDEN_STATE and not is_observation(name)
        }
        rows = _join([*self._tail, _Rows(new.env, new.index, step_fields)])
        recent = rows.index >= self._next_index[rows.env] - span
        tail_fields = {name: values[recent] for name, values in rows.fields.items()}
        self._tail = [_Rows(rows.env[recent], rows.index[recent], tail_fields)]

        priorities = np.zeros(len(new.env), np.float32)
        completing = (new.index >= span) & ((new.index - span) % self._batch_spec.stride == 0)
        if completing.any():
            stream_ends = np.cumsum(np.bincount(rows.env))
            last = ((stream_ends - self._next_index)[new.env] + new.index)[completing]
            windows = gather_steps(rows.fields, last + np.arange(-span, 1)[:, None])
            if (initial := self._prioritise(windows)) is not None:
                priorities[completing] = np.nan_to_num(initial, nan=0, posinf=0)
        return priorities


def _join(groups: Sequence[_Rows]) -> _Rows:
    """Concatenate groups of rows, sorted by stream. A field that a group lacks is zero there."""
    env = np.concatenate([group.env for group in groups])
    order = np.argsort(env, kind="stable")
    position, sizes = np.argsort(order), [len(group.env) for group in groups]
    fields: dict[str, Array] = {}
    for name in dict.fromkeys(name for group in groups for name in group.fields):
        parts = [group.fields[name] for group in groups if name in group.fields]
        has_field = np.repeat([name in group.fields for group in groups], sizes)
        fields[name] = np.zeros((len(env), *parts[0].shape[1:]), parts[0].dtype)
        fields[name][position[has_field]] = np.concatenate(parts)
    index = np.concatenate([group.index for group in groups])
    return _Rows(env[order], index[order], fields)
