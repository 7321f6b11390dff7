"""What `--data` names: a data set, or another run's saved replay buffer. Both are only read."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from pydantic import ValidationError

from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.experience.conversion import Part, as_one_stream
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.data_sets import DataSet
from rbi.runs.directory import RunDirectory
from rbi.runs.replay_files import ReplayFiles
from rbi.runs.trust import is_own_run, named_code, require_permission


class DataOrigin(Protocol):
    """Stored experience. Opening it imports no code that it names."""

    path: Path
    id: str
    """What tells it from other data. After an `@` comes the step, of a run that may train on."""
    game_id: str
    env: Mapping[str, Any]
    """The `env.*` settings that it was collected with, except `env.stack`."""
    nbytes: int

    def require_trust(self, allow_import: bool) -> None:
        """Raise RbiError if making its environment would run code that is not trusted."""

    def parts(self, episodes: int, rng: np.random.Generator) -> Iterator[Part]:
        """Yield its chunks, oldest first: all, or those of this many random episodes."""


def open_origin(path: str) -> DataOrigin:
    """Open the run or the data set at `path`, or raise RbiError."""
    run = RunDirectory(Path(path))
    if not run.path.exists():
        raise RbiError(
            f"{run.path} is no data set and no run: there is no such folder. Give the path of one, "
            "not a run's name."
        )
    return _SavedReplay(run) if run.exists else _Episodes(DataSet(path))


def other_data(origin: DataOrigin, wanted: str) -> RbiError:
    """Return the error for data whose id is not the `wanted` one."""
    return RbiError(
        f"{origin.path} is not the data that this run began with: its id is {origin.id}, not "
        f"{wanted}. Set data.path to that one, or start a new experiment without a "
        "data.id."
    )


class _Episodes:
    """A data set."""

    def __init__(self, data: DataSet) -> None:
        self._data, contents = data, data.contents
        self.path, self.id = data.path, contents.id
        self.game_id = contents.setting.game_id
        self.env: Mapping[str, Any] = contents.setting.env
        self.nbytes = sum(sum(entry.chunk_sizes) for entry in contents.episodes)

    def require_trust(self, allow_import: bool) -> None:
        self._data.permitted(allow_import)

    def parts(self, episodes: int, rng: np.random.Generator) -> Iterator[Part]:
        available = len(self._data.contents.episodes)
        if episodes > available:
            raise RbiError(f"{self.path} has {available:,} episodes. Lower data.episodes to that.")
        is_chosen = rng.permutation(available) < (episodes or available)
        chosen = itertools.compress(self._data.episodes(), is_chosen)
        return as_one_stream(itertools.chain.from_iterable(chosen))


class _SavedReplay:
    """The replay files of a run's last checkpoint."""

    def __init__(self, run: RunDirectory) -> None:
        if run.is_live:
            raise RbiError(
                f"{run.path} is training, so its replay files may be removed while they are read. "
                "Wait until it ends, or stop it with `rbi stop`."
            )
        if not ((manifest := Checkpoints(run).newest_manifest()) and manifest.replay):
            raise RbiError(
                f"{run.path} has saved no replay buffer: it has none, or checkpoint.replay is "
                "false. Make a data set of its agent with `rbi record`."
            )
        self._run, self._packs, record = run, manifest.replay, run.record()
        first, self._config = record.launches[0], record.latest.config
        name = hashlib.sha256(f"{first.started} {first.store} {first.host}".encode()).hexdigest()
        self.path, self.id = run.path, f"{name[:16]}@{manifest.moment.step}"
        self.game_id = record.game_id
        self.env: Mapping[str, Any] = {
            key: value
            for key, value in self._config.items()
            if key.startswith("env.") and key != "env.stack"
        }
        self.nbytes = sum(size for entries in self._packs.values() for _, size in entries)

    def require_trust(self, allow_import: bool) -> None:
        if not (allow_import or is_own_run(self._run, self._config)):
            # Validated, so that no way to write a wrapper escapes the check.
            try:
                wrappers = EnvSettings(wrappers=self.env.get("env.wrappers", ())).wrappers
            except ValidationError as error:
                raise RbiError(f"The env.wrappers of {self.path} are not valid.") from error
            named = {"env.wrappers": wrappers, "eval.env": ""}
            require_permission(self.path, named_code(self.game_id, named))

    def parts(self, episodes: int, rng: np.random.Generator) -> Iterator[Part]:
        if episodes:
            raise RbiError("A replay buffer is not stored by episode. Leave out data.episodes.")
        numbers = {number for entries in self._packs.values() for number, _ in entries}
        chunks = ReplayFiles(self._run, launch=0).load(self._packs, numbers)
        return (Part(chunk.segments, chunk) for _, chunk in chunks)
