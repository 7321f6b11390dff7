"""Small JSON files with a checksum, which shows when they are damaged."""

import json
import zlib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from rbi.errors import DamagedError
from rbi.store.files import read_whole


class Checksummed(BaseModel):
    """A model that is stored as JSON, together with a CRC-32 of its values."""

    def encode(self) -> bytes:
        """Return the bytes of its file."""
        values = self.model_dump(mode="json")
        return json.dumps({"crc32": _checksum(values), "manifest": values}).encode()

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read it from `path`, or raise DamagedError."""
        try:
            stored = json.loads(read_whole(path))
            if stored["crc32"] != _checksum(stored["manifest"]):
                raise DamagedError(f"{path} is damaged: its checksum does not match")
            return cls.model_validate(stored["manifest"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DamagedError(f"{path} is cut short or damaged") from error


def _checksum(values: Any) -> int:
    return zlib.crc32(json.dumps(values).encode())
