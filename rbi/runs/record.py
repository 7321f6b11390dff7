"""The record of a run, run.json: its identity, its state, and the config of each launch."""

import itertools
import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field

from rbi.errors import DamagedError, RbiError
from rbi.interfaces import Spaces
from rbi.runs.migrations import CONFIG_VERSION, migrated_config
from rbi.runs.user_code.record import UserCode
from rbi.store.files import read_whole

FORMAT = 1

State: TypeAlias = Literal["running", "finished", "stopped", "failed", "killed"]


class Identity(BaseModel, frozen=True):
    """The names that a series of experiments shares. Each series is numbered from 0."""

    game: str
    algorithm: str
    identifier: str

    def __str__(self) -> str:
        return f"{self.algorithm} {self.identifier} {self.game}"


class Launch(BaseModel):
    """One start of a learner on the run."""

    started: str
    config: dict[str, Any]
    """Every setting, by dotted key. `Record.read` migrates it to the current version."""
    config_version: int = CONFIG_VERSION
    changes: dict[str, tuple[Any, Any]]
    """Each key that differs from the launch before, with its old and its new value."""
    init_from: str | None = None
    store: str
    serial: bool
    hardware: str
    user: str
    host: str
    versions: dict[str, str]
    git_commit: str | None
    """The commit of rbi's own checkout."""
    code: UserCode | None = None
    """The user's code. It is None if the launch used none, or was made by rbi 0.3.0 or older."""
    spaces: Spaces | None = None
    """The environment's spaces. It is None for a launch of rbi 0.3.0 or older."""
    signature: str | None = None
    """Proof that this user chose the code that the config names. See `trust`."""


class Record(BaseModel):
    """The contents of run.json."""

    format: int = FORMAT
    identity: Identity
    experiment: int
    game_id: str
    algorithm_file: str | None = None
    """For a user's algorithm in a file, its whole `/path/file.py:Name`."""
    frames_per_step: int
    state: State = "running"
    """The state as last written. A run that is "running" without a learner was killed."""
    error: str | None = None
    launches: Annotated[list[Launch], Field(min_length=1)]

    @property
    def algorithm_id(self) -> str:
        """The name that the algorithm can be imported by."""
        return self.algorithm_file or self.identity.algorithm

    @property
    def latest(self) -> Launch:
        return self.launches[-1]

    def code_until(self, step: int) -> list[UserCode]:
        """Return the versions of the user's code that trained the run up to `step`, in order.

        A launch that saved no step does not count. If none has, the latest one does.
        """
        codes = [launch.code for launch in self.launches if launch.code]
        ends = [*(code.from_step for code in codes[1:]), step]
        used = [
            one for one, end in zip(codes, ends, strict=False) if one.from_step < min(end, step)
        ]
        groups = itertools.groupby(used or codes[-1:], lambda code: code.digest)
        return [next(group) for _, group in groups]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a record and migrate its configs, or raise DamagedError."""
        try:
            values = json.loads(read_whole(path))
            if values["format"] > FORMAT:
                raise RbiError(
                    f"{path.parent} has format {values['format']}, and this rbi reads up to "
                    f"{FORMAT}. Upgrade rbi."
                )
            for launch in values["launches"]:
                config = migrated_config(launch, path.parent)
                launch.update(config=config, config_version=CONFIG_VERSION)
            return cls.model_validate(values)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DamagedError(f"{path} is damaged, or is not the record of a run") from error
