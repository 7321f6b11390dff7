"""A data set on disk: whole episodes as chunks, and their list. See docs/reference/formats.md."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationError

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
_INDEX_FILE = "dataset.json"
_DRAFT_PREFIX = ".unfinished-"
_FILE_BYTES = 32 * 2**20
_NO_ROOM = "Free some space, or choose another --out."
_UNUSED_BY_DATA: dict[str, Any] = {"seed": 0, "eval.env": "", "eval.kwargs": {}}
"""Fixed values for the keys that a signature covers and a data set does not have."""


class Entry(NamedTuple):
    """One episode in a data set's index, and where its chunks are stored."""

    source: int
    """The index in `Contents.sources` of the agent that it came from."""
    length: int
    score: float
    file: FileName
    chunk_sizes: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)]


class Setting(BaseModel):
    """The environment that a data set's episodes were recorded in."""

    game_id: str
    env: Annotated[dict[str, Any], AfterValidator(lambda env: {"env.version": 1} | env)]
    """The `env.*` keys of a config, except `env.stack`, which the learner may choose. Release 0.3
    stored no `env.version`, and read spaces as version 1 does."""
    spaces: Spaces

    @classmethod
    def of(cls, game_id: str, config: Mapping[str, Any], spaces: Spaces) -> "Setting":
        """Return the environment that a config's values describe."""
        env = {
            key: value
            for key, value in config.items()
            if key.startswith("env.") and key != "env.stack"
        }
        return cls(game_id=game_id, env=env, spaces=spaces)


class _Format(Checksummed):
    """The one field that every version of the index has, which is therefore read first."""

    format: int = FORMAT


class Contents(_Format):
    """A data set's index, as stored in dataset.json."""

    id: str = ""
    """A digest of all chunks."""
    setting: Setting
    signature: str | None
    sources: list[str]
    episodes: list[Entry]


class DataSet:
    """A data set to read. Opening one imports no code that it names."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        if not (self.path / _INDEX_FILE).exists():
            raise RbiError(
                f"{self.path} is no data set: it has no {_INDEX_FILE}. Make one with `rbi record`, "
                "`rbi import` or `rbi import-minari`. If a run's data set has moved, set "
                "data.path."
            )
        try:
            if (found := _Format.read(self.path / _INDEX_FILE).format) > FORMAT:
                raise RbiError(f"{self.path} has format {found}. Upgrade rbi to read it.")
            self.contents = Contents.read(self.path / _INDEX_FILE)
            self._config = _code_settings(self.contents.setting.env) | _UNUSED_BY_DATA
        except DamagedError as error:
            raise RbiError(f"{error}. Copy or record the data set again.") from error

    def permitted(self, allow_import: bool) -> Setting:
        """Return its environment, or raise RbiError if making that would run untrusted code."""
        game_id = self.contents.setting.game_id
        if not (allow_import or is_signed(game_id, self._config, self.contents.signature)):
            require_permission(self.path, named_code(game_id, self._config))
        return self.contents.setting

    def episodes(self) -> Iterator[list[Chunk]]:
        """Yield each episode as its chunks, in the order of the index."""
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
    """Writes a new data set into an empty folder.

    What has reached the disk is always a valid data set. Leaving the `with` block writes the rest,
    or removes the folder if there is no episode.
    """

    def __init__(self, path: Path, setting: Setting, sources: list[str]) -> None:
        self.path = path.expanduser().resolve()
        with _making(self.path):
            (self.path / _INDEX_FILE).touch(exist_ok=False)  # Of two writers, one gets the folder.
        signature = sign(setting.game_id, setting.env | _UNUSED_BY_DATA)
        self.contents = Contents(setting=setting, signature=signature, sources=sources, episodes=[])
        self._digest, self._files = hashlib.sha256(), 0
        self._pending: list[tuple[int, Recorded]] = []
        self._pending_bytes = 0

    def add(self, source: int, recorded: Recorded) -> None:
        """Add an episode of the source with that index."""
        self._pending.append((source, recorded))
        self._pending_bytes += sum(map(len, recorded.chunks))
        if self._pending_bytes >= _FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write the episodes that were added as one file, and then the index that lists them."""
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if not pending:
            return
        name = f"{self._files:06d}.chunks"
        parts = [chunk for _, (chunks, _) in pending for chunk in chunks]
        write_whole(self.path / name, parts, remedy=_NO_ROOM)
        self._digest.update(b"".join(parts))
        entries = [
            Entry(source, episode.length, episode.score, name, list(map(len, chunks)))
            for source, (chunks, episode) in pending
        ]
        update = {"id": self._digest.hexdigest()[:16], "episodes": self.contents.episodes + entries}
        contents = self.contents.model_copy(update=update)
        write_whole(self.path / _INDEX_FILE, [contents.encode()], remedy=_NO_ROOM)
        self.contents, self._files = contents, self._files + 1

    def __exit__(self, *_: object) -> None:
        try:
            self.flush()
        finally:
            if not self.contents.episodes:
                with suppress(OSError):
                    (self.path / _INDEX_FILE).unlink()
                    self.path.rmdir()


@contextmanager
def whole_data_set(path: Path, setting: Setting, sources: list[str]) -> Iterator[DataSetWriter]:
    """Yield a writer whose data set appears at `path` only if the block ends without an error.

    Until then it is in a hidden folder within `path`, which blocks no other try even after a kill.
    """
    path = path.expanduser().resolve()
    existed = path.exists()
    with _making(path):
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=path))
    try:
        with DataSetWriter(draft, setting, sources) as writer:
            yield writer
        if writer.contents.episodes:
            with _making(path):
                (path / _INDEX_FILE).touch(exist_ok=False)
                for file in [*draft.glob("*.chunks"), draft / _INDEX_FILE]:
                    file.replace(path / file.name)
            for left_over in path.glob(f"{_DRAFT_PREFIX}*"):
                shutil.rmtree(left_over, ignore_errors=True)
        writer.path = path
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if not existed:
            with suppress(OSError):  # It is removed only if it is empty.
                path.rmdir()


@contextmanager
def _making(path: Path) -> Iterator[None]:
    """Create a folder or check that it is empty, and explain an `OSError` of the block."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(not one.name.startswith(_DRAFT_PREFIX) for one in path.iterdir()):
            raise RbiError(f"{path} is not empty, and is left as it is. Choose another --out.")
        yield
    except OSError as error:
        raise RbiError(f"{path} can't be made: {error.strerror}. Choose another --out.") from error


def _code_settings(env: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the `env.*` keys, and return those that a signature covers.

    Wrappers come back in a config's own spelling, so that none escapes the check for untrusted
    code.
    """
    try:
        if not all(key.startswith("env.") for key in env):
            raise TypeError
        settings = EnvSettings(**{key.removeprefix("env."): value for key, value in env.items()})
    except (ValidationError, TypeError) as error:
        raise DamagedError("Its environment's settings are not valid") from error
    return {"env.kwargs": settings.kwargs, "env.wrappers": list(settings.wrappers)}
