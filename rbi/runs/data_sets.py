"""A data set on disk: whole episodes as chunks, and their list. See docs/reference/formats.md."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from rbi.envs.settings import EnvSettings
from rbi.errors import DamagedError, RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.episodes import Recorded
from rbi.interfaces import Spaces
from rbi.runs.checksummed import Checksummed
from rbi.runs.manifest import FileName
from rbi.runs.trust import is_signed, named_code, require_permission, sign
from rbi.store.files import read_whole, write_whole

FORMAT = 1
_LIST = "dataset.json"
_FILE_BYTES = 32 * 2**20
_NO_ROOM = "Free some space, or choose another --out."
_UNUSED_BY_DATA: dict[str, Any] = {"seed": 0, "eval.env": "", "eval.kwargs": {}}
"""The rest of what a signature covers."""


class Entry(NamedTuple):
    """An episode."""

    source: int
    length: int
    score: float
    file: FileName
    chunk_sizes: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)]


class Setting(BaseModel):
    """Where the episodes were played."""

    game_id: str
    env: dict[str, Any]
    """The `env.*` keys of a config, but for the stack, which is the learner's to choose."""
    spaces: Spaces

    @classmethod
    def of(cls, game_id: str, config: Mapping[str, Any], spaces: Spaces) -> "Setting":
        env = {k: v for k, v in config.items() if k.startswith("env.") and k != "env.stack"}
        return cls(game_id=game_id, env=env, spaces=spaces)


class _Format(Checksummed):
    format: int = FORMAT


class Contents(_Format):
    id: str = ""
    """A digest of all chunks."""
    setting: Setting
    signature: str | None
    sources: list[str]
    episodes: list[Entry]


class DataSet:
    """Opening one imports nothing."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        if not (self.path / _LIST).exists():
            raise RbiError(
                f"{self.path} is no data set: it has no {_LIST}. Make one with `rbi record` or "
                "`rbi import-minari`. If a run's data set has moved, add --set data.path=DIR."
            )
        try:
            if (found := _Format.read(self.path / _LIST).format) > FORMAT:
                raise RbiError(f"{self.path} has format {found}. Upgrade rbi to read it.")
            self.contents = Contents.read(self.path / _LIST)
            self._config = _checked(self.contents.setting.env) | _UNUSED_BY_DATA
        except DamagedError as error:
            raise RbiError(f"{error}. Copy or record the data set again.") from error

    def permitted(self, allow_import: bool) -> Setting:
        """Take this before making its environment."""
        game_id = self.contents.setting.game_id
        if not (allow_import or is_signed(game_id, self._config, self.contents.signature)):
            require_permission(self.path, named_code(game_id, self._config))
        return self.contents.setting

    def episodes(self) -> Iterator[list[Chunk]]:
        file, data, end = None, b"", 0
        for entry in self.contents.episodes:
            try:
                if entry.file != file:
                    file, data, end = entry.file, read_whole(self.path / entry.file), 0
                chunks = []
                for size in entry.chunk_sizes:
                    chunks.append(Chunk(data[end : end + size]))
                    end += size
            except DamagedError as error:
                raise RbiError(
                    f"{self.path / entry.file} is damaged ({error}). Copy or record the data set "
                    "again."
                ) from error
            yield chunks


class DataSetWriter(AbstractContextManager["DataSetWriter"]):
    """What has reached the disk is always a whole data set. Leaving the block writes the rest."""

    def __init__(self, path: Path, setting: Setting, sources: list[str]) -> None:
        self.path = path = path.expanduser().resolve()
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise RbiError(f"{path} is not empty, and is left as it is. Choose another --out.")
            (path / _LIST).touch(exist_ok=False)  # Of two writers, one gets the folder.
        except OSError as error:
            raise RbiError(
                f"{path} can't be made: {error.strerror}. Choose another --out."
            ) from error
        signature = sign(setting.game_id, setting.env | _UNUSED_BY_DATA)
        self.contents = Contents(setting=setting, signature=signature, sources=sources, episodes=[])
        self._digest, self._files = hashlib.sha256(), 0
        self._waiting: list[tuple[int, Recorded]] = []
        self._waiting_bytes = 0

    def add(self, source: int, recorded: Recorded) -> None:
        self._waiting.append((source, recorded))
        self._waiting_bytes += sum(map(len, recorded.chunks))
        if self._waiting_bytes >= _FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not waiting:
            return
        name = f"{self._files:06d}.chunks"
        parts = [chunk for _, (chunks, _) in waiting for chunk in chunks]
        write_whole(self.path / name, parts, remedy=_NO_ROOM)
        self._digest.update(b"".join(parts))
        entries = [
            Entry(source, episode.length, episode.score, name, list(map(len, chunks)))
            for source, (chunks, episode) in waiting
        ]
        grown = {"id": self._digest.hexdigest()[:16], "episodes": self.contents.episodes + entries}
        contents = self.contents.model_copy(update=grown)
        write_whole(self.path / _LIST, [contents.encode()], remedy=_NO_ROOM)
        self.contents, self._files = contents, self._files + 1

    def __exit__(self, *_: object) -> None:
        try:
            self.flush()
        finally:
            if not self.contents.episodes:
                with suppress(OSError):
                    (self.path / _LIST).unlink()
                    self.path.rmdir()


def _checked(env: Mapping[str, Any]) -> dict[str, Any]:
    """With wrappers spelled as a config would spell them, so that none escapes the check."""
    try:
        if not all(key.startswith("env.") for key in env):
            raise TypeError
        settings = EnvSettings(**{key.removeprefix("env."): value for key, value in env.items()})
    except (ValidationError, TypeError) as error:
        raise DamagedError("Its environment's settings are not valid") from error
    return {"env.kwargs": settings.kwargs, "env.wrappers": list(settings.wrappers)}
