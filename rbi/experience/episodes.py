"""Writing single episodes as chunks, for data sets. Each episode is a stream of its own."""

from typing import NamedTuple

import numpy as np

from rbi.experience.chunk import Episode, Origin, Segment, encode_chunk
from rbi.interfaces import Arrays

_CHUNK_ROWS = 512


class Recorded(NamedTuple):
    """A recorded episode: its chunks in order, and its summary."""

    chunks: list[bytes]
    episode: Episode


class EpisodeWriter:
    """Encodes one episode step by step, starting from its first observation.

    Frames are compressed as they come, so a long episode takes little memory.
    """

    def __init__(self, stream: int, observation: Arrays) -> None:
        self._stream, self._rows = stream, [{**observation, "first": np.array(True)}]
        self._chunks: list[bytes] = []
        self._score, self._length = 0.0, 0

    def add(self, step: Arrays) -> None:
        """Add a step, with the observation that it led to. The arrays have no batch axis."""
        if len(self._rows) == _CHUNK_ROWS:
            self._flush()
        self._rows.append({name: np.array(value) for name, value in step.items()})
        self._score, self._length = self._score + float(step["reward"]), self._length + 1

    def finish(self, rank: float = 0.0) -> Recorded:
        """End the episode and return it. It counts as truncated unless its last step terminated."""
        capped = not self._rows[-1]["terminated"]
        episode = Episode(len(self._rows) - 1, self._score, self._length, capped, rank)
        self._flush(episode)
        return Recorded(self._chunks, episode)

    def _flush(self, *episodes: Episode) -> None:
        rows, self._rows = self._rows, []
        blank = {name: np.zeros_like(value) for name, value in rows[-1].items()}
        blank["first"] = np.array(False)
        fields = {
            name: np.stack([row.get(name, zero) for row in rows]) for name, zero in blank.items()
        }
        self._chunks.append(_encode(self._stream, len(self._chunks), fields, *episodes))


def encode_episode(stream: int, rows: Arrays) -> Recorded:
    """Encode a whole episode from its rows [T + 1, ...], the first of which holds no step."""
    length = len(rows["first"]) - 1
    score = float(rows["reward"].sum(dtype=float))
    episode = Episode(length % _CHUNK_ROWS, score, length, not rows["terminated"][-1], 0.0)
    chunks = []
    for number, start in enumerate(range(0, length + 1, _CHUNK_ROWS)):
        part = {name: values[start : start + _CHUNK_ROWS] for name, values in rows.items()}
        ended = [episode] if start + _CHUNK_ROWS > length else []
        chunks.append(_encode(stream, number, part, *ended))
    return Recorded(chunks, episode)


def _encode(stream: int, number: int, rows: Arrays, *episodes: Episode) -> bytes:
    """Encode the chunk that has this number within its stream."""
    segment = Segment(stream, number * _CHUNK_ROWS, len(rows["first"]))
    return encode_chunk([segment], rows, Origin(number=number), episodes)
