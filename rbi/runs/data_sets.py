"""A data set on disk: whole episodes as chunks, and their list. See docs/reference/formats.md."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from rbi.envs.settings import EnvSettings
from rbi.errors import DamagedError, RbiError
from rbi.experience.chunk import Chunk
from rbi.interfaces import Spaces
from rbi.runs.checksummed import Checksummed
from rbi.runs.manifest import FileName
from rbi.runs.trust import is_signed, named_code, require_permission, sign
from rbi.store.files import read_whole

FORMAT = 1
INDEX_FILE = "dataset.json"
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

    def signature(self) -> str | None:
        """Return this user's signature of the code that it names."""
        return sign(self.game_id, self.env | _UNUSED_BY_DATA)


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
    unfinished: str | None = None
    """If a recording has ended early: a digest of what it was asked for, by which it can go on."""
    gaps: int = 0
    """How many episodes begin after a gap in imported steps, and so not at a start state."""


class DataSet:
    """A data set to read. Opening one imports no code that it names."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        if not (self.path / INDEX_FILE).exists():
            raise RbiError(
                f"{self.path} is no data set: it has no {INDEX_FILE}. Make one with `rbi record`, "
                "`rbi import` or `rbi import-minari`, or repeat that command if it was killed. If "
                "a run's data set has moved, set data.path."
            )
        try:
            if (found := _Format.read(self.path / INDEX_FILE).format) > FORMAT:
                raise RbiError(f"{self.path} has format {found}. Upgrade rbi to read it.")
            self.contents = Contents.read(self.path / INDEX_FILE)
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
