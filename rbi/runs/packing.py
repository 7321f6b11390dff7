"""Named arrays and plain values as one checksummed safetensors block."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from rbi.errors import DamagedError
from rbi.interfaces import Array, Arrays
from rbi.store.files import read_whole

_VALUES, _CHECKSUM = "__values__", "__crc32__"


class Packed(NamedTuple):
    """Named arrays, and values that JSON can hold."""

    arrays: dict[str, Array]
    values: dict[str, Any]


def pack(arrays: Arrays, values: Mapping[str, Any]) -> bytes:
    """Encode arrays and JSON values as safetensors bytes, with a checksum."""
    parts = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    parts[_VALUES] = np.frombuffer(json.dumps(values).encode(), np.uint8)
    return safetensors.numpy.save(parts | {_CHECKSUM: np.array(_checksum(parts), np.int64)})


def unpack(data: bytes) -> Packed:
    """Decode what `pack` has encoded, or raise DamagedError."""
    try:
        parts = safetensors.numpy.load(data)
        checksum = parts.pop(_CHECKSUM).item()
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise DamagedError("it is cut short, or its header is damaged") from error
    if checksum != _checksum(parts):
        raise DamagedError("its checksum does not match")
    try:
        return Packed(parts, json.loads(parts.pop(_VALUES).tobytes()))
    except (KeyError, ValueError, RecursionError) as error:
        raise DamagedError("its values are not JSON") from error


def read_packed(path: Path) -> Packed:
    """Read and decode a file, or raise a DamagedError that names it."""
    data = read_whole(path)
    try:
        return unpack(data)
    except DamagedError as error:
        raise DamagedError(f"{path} is damaged: {error}") from error


def _checksum(parts: Arrays) -> int:
    """Return a CRC-32 of the arrays' names, dtypes, shapes and contents."""
    checksum = 0
    for name, array in sorted(parts.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum
