"""The chunk: the block of bytes in which actors send experience and the learner stores it.

A *stream* is the sequence of rows that one environment produces, episode after episode. A chunk
holds a few consecutive rows of one or more streams, and never changes once it is encoded.

A *row* is an observation together with the step (action, reward, ...) that led to it. An episode's
first row has `first` set and holds no step. So every frame is stored once, and a stream that is cut
off anywhere still ends in a real observation. docs/reference/formats.md gives the byte layout.
"""

import itertools
import math
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import lz4.block
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from rbi.errors import DamagedError
from rbi.interfaces import HIDDEN_STATE, Array, Arrays

VERSION = 1
BLOCK_ROWS = 8
"""Rows per compressed block. Consecutive frames are alike, so they compress well together."""

LARGE_ROW_BYTES = 256
"""A field with smaller rows than this is not worth splitting into blocks."""

MAX_CHUNK_BYTES = 2**32
"""The largest size of a chunk, both as it is sent and once it is decompressed."""

_MAGIC = b"RBIC"
_PREFIX = struct.Struct("<4sHII")  # Magic, version, CRC-32 of all that follows, header size.
_LZ4_MAX_RATIO = 255
_MAX_HEADER_BYTES = 2**26
_MAX_ROW_BYTES = 2**27

_NonNegative = Annotated[int, Field(ge=0, lt=2**62)]


class Segment(NamedTuple):
    """The consecutive rows that a chunk holds of one stream."""

    stream: _NonNegative
    start: _NonNegative
    """The index of its first row within the stream."""
    rows: Annotated[int, Field(ge=1, lt=2**24)]


class Episode(NamedTuple):
    """The summary of an episode that ended in this chunk. On Atari it spans all lives."""

    row: _NonNegative
    """The index within the chunk of the episode's last observation."""
    score: float
    length: _NonNegative
    capped: bool
    """Whether the episode was truncated, for example by a time limit."""
    rank: float
    """The environment's exploration rank in (0, 1), which sets its epsilon."""
    info: Mapping[str, float] = {}


class Origin(NamedTuple):
    """Which actor produced a chunk, and with which weights."""

    actor: _NonNegative = 0
    updates: _NonNegative = 0
    """The learner's update count when it published those weights."""
    number: _NonNegative = 0
    """The chunk's sequence number among the chunks of the same streams, from 0."""


class FieldSpec(NamedTuple):
    """The dtype, the shape of one row, and the compression of a field."""

    dtype: Literal["bool", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]
    shape: Annotated[tuple[_NonNegative, ...], Field(max_length=8)]
    codec: Literal["raw", "lz4"]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def unpack(self, block: memoryview, rows: int) -> Array:
        """Decompress one block into an array [rows, *shape]."""
        data = self.decompress(block, rows * self.row_bytes)
        return np.frombuffer(data, self.dtype).reshape(rows, *self.shape)

    def decompress(self, block: memoryview, size: int) -> bytes | memoryview:
        """Decompress a block, and raise DamagedError unless it gives `size` bytes."""
        if self.codec == "raw":
            return block
        try:
            if len(data := lz4.block.decompress(block, size)) == size:
                return data
        except lz4.block.LZ4BlockError:
            pass
        raise DamagedError("a block of frames does not decompress")


class _Header(BaseModel):
    """A chunk's JSON header. Each of `fields` has its spec and its size in bytes."""

    segments: Annotated[list[Segment], Field(min_length=1)]
    fields: dict[str, tuple[FieldSpec, _NonNegative]]
    origin: Origin
    episodes: list[Episode]


def encode_chunk(
    segments: Sequence[Segment], rows: Arrays, origin: Origin, episodes: Sequence[Episode] = ()
) -> bytes:
    """Serialise `rows` [N, ...], which hold the segments one after another, into a chunk.

    Large uint8 fields (frames) and hidden states are compressed with LZ4.
    """
    block_ends = np.cumsum(_block_rows(segments))[:-1]
    fields, parts = {}, []
    for name, values in rows.items():
        is_compressible = values.dtype == np.uint8 or name == HIDDEN_STATE
        if is_compressible and values[0].nbytes >= LARGE_ROW_BYTES:
            blocks = np.split(np.ascontiguousarray(values), block_ends)
            compressed = [lz4.block.compress(block, store_size=False) for block in blocks]
            sizes = np.array([len(block) for block in compressed], "<u4")
            codec, part = "lz4", b"".join([sizes.tobytes(), *compressed])
        else:
            codec, part = "raw", values.tobytes()
        fields[name] = ((values.dtype.name, values.shape[1:], codec), len(part))
        parts.append(part)
    header = _Header.model_validate(
        {"segments": segments, "fields": fields, "origin": origin, "episodes": episodes}
    )
    text = header.model_dump_json().encode()
    content = b"".join([text, *parts])
    return _PREFIX.pack(_MAGIC, VERSION, zlib.crc32(content), len(text)) + content


class Chunk(Mapping[str, Array]):
    """A read-only mapping from field names to arrays [rows, ...], over a chunk's bytes.

    A field is decoded each time it is read. Invalid bytes raise DamagedError on construction.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        header, body = _parse(data)
        self.segments, self.origin, self.episodes = header.segments, header.origin, header.episodes
        self.rows = sum(segment.rows for segment in self.segments)
        self.specs = {name: spec for name, (spec, _) in header.fields.items()}
        _require_plausible(header, self.rows, len(body))
        self.block_rows = _block_rows(self.segments)
        """The number of rows in each compressed block."""
        self._parts: dict[str, memoryview] = {}
        for name, (_, size) in header.fields.items():
            self._parts[name], body = body[:size], body[size:]
        self._edges = {
            name: self._block_edges(name)
            for name, spec in self.specs.items()
            if spec.codec == "lz4"
        }
        self.steps = self.rows - int(np.count_nonzero(self["first"]))
        """The number of environment steps: all rows but those that start an episode."""

    def __getitem__(self, name: str) -> Array:
        spec = self.specs[name]
        if spec.codec == "raw":
            return np.frombuffer(self._parts[name], spec.dtype).reshape(self.rows, *spec.shape)
        return np.concatenate(list(map(spec.unpack, self.blocks(name), self.block_rows)))

    def __contains__(self, name: object) -> bool:
        return name in self.specs

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)

    @property
    def source(self) -> int:
        """An id that all chunks from one actor's set of streams share: its first stream."""
        return self.segments[0].stream

    def row_indices(self) -> Array:
        """Return each row's index [rows] within its stream."""
        _, starts, rows = np.array(self.segments).T
        return np.arange(self.rows) + (starts - rows.cumsum() + rows).repeat(rows)

    def blocks(self, name: str) -> list[memoryview]:
        """Return the blocks of a field, without decompressing or copying them."""
        part, size = self._parts[name], self.specs[name].row_bytes
        edges = self._edges.get(name) or itertools.accumulate(
            (rows * size for rows in self.block_rows), initial=0
        )
        return [part[start:end] for start, end in itertools.pairwise(edges)]

    def head(self, steps: int) -> "Chunk":
        """Return a new chunk that holds only the first `steps` steps of this one."""
        keep = int(np.flatnonzero(~self["first"])[steps - 1]) + 1
        starts = itertools.accumulate((segment.rows for segment in self.segments), initial=0)
        segments = [
            segment._replace(rows=min(segment.rows, keep - start))
            for segment, start in zip(self.segments, starts, strict=False)
            if start < keep
        ]
        rows = {name: values[:keep] for name, values in self.items()}
        episodes = [episode for episode in self.episodes if episode.row < keep]
        return Chunk(encode_chunk(segments, rows, self.origin, episodes))

    def _block_edges(self, name: str) -> list[int]:
        """Return the byte offsets at which the blocks of an LZ4 field start and end."""
        part, count = self._parts[name], len(self.block_rows)
        sizes = np.frombuffer(part, "<u4", min(count, len(part) // 4)).tolist()
        edges = list(itertools.accumulate(sizes, initial=4 * count))
        if edges[-1] != len(part) or len(sizes) != count:
            raise DamagedError(f"the blocks of its field {name!r} have the wrong sizes")
        return edges


def _require_plausible(header: _Header, rows: int, body_bytes: int) -> None:
    """Raise DamagedError if the header's sizes are inconsistent or too large.

    This runs before any memory is allocated on the strength of those sizes.
    """
    fields = header.fields
    if sum(size for _, size in fields.values()) != body_bytes:
        raise DamagedError("its fields do not match its header")
    if fields.get("first") != (FieldSpec("bool", (), "raw"), rows):
        raise DamagedError("it does not mark the starts of its episodes")
    for name, (spec, size) in fields.items():
        decoded = rows * spec.row_bytes
        fits = decoded == size if spec.codec == "raw" else 0 < decoded <= size * _LZ4_MAX_RATIO
        if not fits or max(spec.row_bytes, math.prod(filter(None, spec.shape))) > _MAX_ROW_BYTES:
            raise DamagedError(f"its field {name!r} has the wrong size")
    if rows * sum(spec.row_bytes for spec, _ in fields.values()) > MAX_CHUNK_BYTES:
        raise DamagedError("it is too large")
    streams = {segment.stream for segment in header.segments}
    if len(streams) < len(header.segments) or any(e.row >= rows for e in header.episodes):
        raise DamagedError("its header contradicts itself")


def _parse(data: bytes) -> tuple[_Header, memoryview]:
    """Check a chunk's prefix and checksum, and return its header and the bytes of its fields."""
    if len(data) < _PREFIX.size or not data.startswith(_MAGIC):
        raise DamagedError("it is not a chunk")
    _, version, checksum, header_size = _PREFIX.unpack_from(data)
    if version != VERSION:
        raise DamagedError(f"it has format version {version}, and this rbi reads {VERSION}")
    if len(data) > MAX_CHUNK_BYTES or header_size > _MAX_HEADER_BYTES:
        raise DamagedError("it is too large")
    content = memoryview(data)[_PREFIX.size :]
    if zlib.crc32(content) != checksum:
        raise DamagedError("its checksum does not match")
    try:
        return _Header.model_validate_json(bytes(content[:header_size])), content[header_size:]
    except ValidationError as error:
        raise DamagedError("its header is malformed") from error


def _block_rows(segments: Sequence[Segment]) -> list[int]:
    """Return the number of rows in each compressed block. No block spans two segments."""
    sizes = []
    for _, _, rows in segments:
        whole, rest = divmod(rows, BLOCK_ROWS)
        sizes += [BLOCK_ROWS] * whole + [rest] * (rest > 0)
    return sizes
