"""A run's directory: its record, its config and the lock that its learner holds."""

import json
import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rbi.errors import DamagedError, RbiError, option
from rbi.runs.record import Launch, Record, State
from rbi.store.files import explain_failed_write, write_whole
from rbi.store.location import LEARNER_LOCK
from rbi.store.locks import Lock, is_locked

RESULTS, LOGS = "results", "logs"
"""The folders of a base directory."""

_log = logging.getLogger(__name__)


class RunDirectory:
    """The files of one run. None holds the run's own path, so it can be moved or copied."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.config_file = self.path / "config.toml"
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.path / "snapshots"
        self.replay = self.path / "replay"
        self.logs = self.path / "logs"
        self.tensorboard = self.path / "tensorboard"
        self.dataframes = self.path / "dataframes"
        self.code = self.path / "code"
        self.record_file = self.path / "run.json"
        self._spare_record = self.path / "run.spare.json"
        self._has_warned_of_spare = False
        self._stop_file = self.path / "stop-request"
        self._folders = [self.checkpoints, self.snapshots, self.replay, self.logs]

    @property
    def exists(self) -> bool:
        return self.record_file.is_file()

    @property
    def is_live(self) -> bool:
        """Whether a learner holds the run's lock."""
        return is_locked(self.path / LEARNER_LOCK)

    @property
    def state(self) -> State:
        """The recorded state, except that a run that is "running" without a learner is "killed"."""
        if self.is_live:
            return "running"
        state = self.record().state
        return "killed" if state == "running" else state

    @property
    def text_log(self) -> Path:
        """The file for the run's messages: in the base directory's logs, if it is in one."""
        if self.path.parent.name == RESULTS:
            return self.path.parent.parent / LOGS / f"{self.path.name}.log"
        return self.path / "run.log"

    @property
    def links(self) -> list[Path]:
        """The symbolic links through which a learner would write, or remove files."""
        folders = [*self._folders, self.tensorboard, self.dataframes, self.code]
        written = [self.text_log, self.path / "wandb", *folders]
        written += [*self.logs.glob("*"), *self.tensorboard.glob("*"), *self.code.glob("*")]
        return [path for path in written if path.is_symlink() and path.is_relative_to(self.path)]

    def record(self) -> Record:
        """Read run.json, or its spare copy if it is damaged."""
        try:
            return Record.read(self.record_file)
        except DamagedError as error:
            try:
                record = Record.read(self._spare_record)
            except RbiError:
                raise DamagedError(f"{error}. Restore it from a copy.") from error
            if not self._has_warned_of_spare:
                _log.warning("%s. Its spare copy is used.", error)
                self._has_warned_of_spare = True
            return record

    def lock(self) -> Lock:
        """Take the lock that makes this process the run's only learner."""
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
        """Ask the learner to save and stop.

        The request is a file, which unlike a signal also reaches another machine or a container.
        """
        with explain_failed_write(self._stop_file):
            self._stop_file.touch()

    def take_stop_request(self) -> bool:
        """Remove the request to stop, and return whether there was one."""
        with suppress(FileNotFoundError):
            self._stop_file.unlink()
            return True
        return False

    def create(self, record: Record, config_text: str, copies: Mapping[str, bytes]) -> None:
        """Write a new run's record, config.toml, folders and copies of the user's files.

        The caller holds the lock.
        """
        needed = [self.config_file, self.tensorboard, self.dataframes, *self._folders]
        if taken := [path.name for path in needed if path.exists()]:
            raise RbiError(
                f"{self.path} holds no run, but has {', '.join(taken)}, which a run would "
                f"overwrite. Choose another {option('run_dir')}."
            )
        self._write_copies(record.latest, copies)
        self._write_record(record)
        self._write_config_and_folders(config_text)

    def add_launch(
        self,
        launch: Launch,
        game_id: str,
        algorithm_file: str | None,
        config_text: str,
        copies: Mapping[str, bytes],
    ) -> None:
        """Record that the run is resumed, rewrite its config.toml, and add any new copies."""
        self._write_copies(launch, copies)
        self._write_config_and_folders(config_text)
        record = self.record()
        record.launches.append(launch)
        record.state, record.error, record.game_id = "running", None, game_id
        record.algorithm_file = algorithm_file
        self._write_record(record)

    def set_state(self, state: State, error: str | None = None) -> None:
        """Record how the latest launch has ended."""
        self._write_record(self.record().model_copy(update={"state": state, "error": error}))

    def _write_copies(self, launch: Launch, copies: Mapping[str, bytes]) -> None:
        if launch.code and copies:
            folder = self.path / launch.code.copies
            # A launch that died before it was recorded may have left other files there.
            shutil.rmtree(folder, ignore_errors=True)
            for name, source in copies.items():
                with explain_failed_write(folder / name):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_whole(folder / name, [source])

    def _write_config_and_folders(self, config_text: str) -> None:
        write_whole(self.config_file, [config_text.encode()])
        for folder in self._folders:
            with explain_failed_write(folder):
                folder.mkdir(exist_ok=True)

    def _write_record(self, record: Record) -> None:
        for path in (self.record_file, self._spare_record):
            write_whole(path, [json.dumps(record.model_dump(), indent=1).encode()])
