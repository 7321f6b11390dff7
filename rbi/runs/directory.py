"""A run's directory: its record, its config and the lock that its learner holds."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from rbi.errors import DamagedError, RbiError
from rbi.runs.record import FORMAT, Launch, Record, State
from rbi.store.files import explain_failed_write, write_whole
from rbi.store.location import LEARNER_LOCK
from rbi.store.locks import Lock, is_locked

RESULTS, LOGS = "results", "logs"
"""The folders of a base directory."""


class RunDirectory:
    """Nothing in it names its own path, so it can be moved or copied."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.config_file = self.path / "config.toml"
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.path / "snapshots"
        self.replay = self.path / "replay"
        self.logs = self.path / "logs"
        self.tensorboard = self.path / "tensorboard"
        self.dataframes = self.path / "dataframes"
        self._record_file = self.path / "run.json"
        self._stop_file = self.path / "stop-request"
        self._folders = [self.checkpoints, self.snapshots, self.replay, self.logs]

    @property
    def exists(self) -> bool:
        return self._record_file.is_file()

    @property
    def is_live(self) -> bool:
        return is_locked(self.path / LEARNER_LOCK)

    @property
    def state(self) -> State:
        if self.is_live:
            return "running"
        state = self.record().state
        return "killed" if state == "running" else state

    @property
    def text_log(self) -> Path:
        if self.path.parent.name == RESULTS:
            return self.path.parent.parent / LOGS / f"{self.path.name}.log"
        return self.path / "run.log"

    def record(self) -> Record:
        try:
            values = json.loads(self._record_file.read_bytes())
            if values["format"] > FORMAT:
                raise RbiError(
                    f"{self.path} has format {values['format']}, and this rbi reads up to "
                    f"{FORMAT}. Upgrade rbi."
                )
            return Record.model_validate(values)
        except OSError as error:
            raise RbiError(f"{self._record_file} can't be read: {error.strerror}.") from error
        except (ValueError, ValidationError, KeyError, TypeError) as error:
            raise DamagedError(
                f"{self._record_file} is damaged, or is not the record of a run. "
                "Restore it from a copy."
            ) from error

    def lock(self) -> Lock:
        """Become the run's one learner."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = Lock.acquire(self.path / LEARNER_LOCK, patience=1)
        except OSError as error:
            raise RbiError(
                f"{self.path} can't be written to: {error.strerror}. Choose another directory."
            ) from error
        if lock is None:
            raise RbiError(
                f"{self.path} already has a learner. Stop it first, or start a new experiment."
            )
        self.take_stop_request()  # It was meant for an earlier learner.
        return lock

    def ask_to_stop(self) -> None:
        """A file, unlike a signal, also reaches a learner on another machine or in a container."""
        with explain_failed_write(self._stop_file, 0):
            self._stop_file.touch()

    def take_stop_request(self) -> bool:
        with suppress(FileNotFoundError):
            self._stop_file.unlink()
            return True
        return False

    def create(self, record: Record, config_text: str) -> None:
        own = [self.config_file, self.tensorboard, self.dataframes, *self._folders]
        if taken := [path.name for path in own if path.exists()]:
            raise RbiError(
                f"{self.path} holds no run, but has {', '.join(taken)}, which a run would "
                "overwrite. Choose another --run-dir."
            )
        self._write(record)
        self._furnish(config_text)

    def add_launch(self, launch: Launch, game_id: str, config_text: str) -> None:
        self._furnish(config_text)
        record = self.record()
        record.launches.append(launch)
        record.state, record.error, record.game_id = "running", None, game_id
        self._write(record)

    def set_state(self, state: State, error: str | None = None) -> None:
        self._write(self.record().model_copy(update={"state": state, "error": error}))

    def _furnish(self, config_text: str) -> None:
        write_whole(self.config_file, [config_text.encode()])
        for folder in self._folders:
            folder.mkdir(exist_ok=True)

    def _write(self, record: Record) -> None:
        write_whole(self._record_file, [json.dumps(record.model_dump(), indent=1).encode()])
