"""A run's directory: its record, its config and the lease that its learner holds."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from rbi.errors import DamagedError, LeaseLostError, RbiError, option
from rbi.runs.record import Launch, Record, State
from rbi.store import lease
from rbi.store.files import explain_failed_write, make_folder, write_whole
from rbi.store.location import LEARNER_LOCK

RESULTS, LOGS = "results", "logs"
"""The folders of a base directory."""

_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)


class _MovedError(RbiError):
    """The run's directory is no longer at its path."""


class RunDirectory:
    """The files of one run. None holds the run's own path, so it can be moved or copied.

    The learner calls `require_lease` before each change to a file, as `write` and `remove` do.
    """

    def __init__(self, path: Path) -> None:
        self._place_at(path.expanduser().resolve())
        self._lease: lease.Lease | None = None
        self._has_warned_of_spare = False
        self.was_moved = False
        """Whether `change` has followed the directory to another path."""

    def _place_at(self, path: Path) -> None:
        self.path = path
        self.lock_file = self.path / LEARNER_LOCK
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
        self._stop_file = self.path / "stop-request"
        self._folders = [self.checkpoints, self.snapshots, self.replay, self.logs]

    @property
    def exists(self) -> bool:
        return self.record_file.is_file()

    @property
    def is_live(self) -> bool:
        """Whether a learner holds the run's lease, on any machine."""
        return lease.is_leased(self.lock_file)

    @property
    def was_taken(self) -> bool:
        """Whether this process was the run's learner, and another has taken over."""
        return self._lease is not None and self._lease.was_taken

    @property
    def state(self) -> State:
        """The recorded state, except that a run that is "running" without a learner is "killed"."""
        if self.is_live:
            return "running"
        state = self.record().state
        return "killed" if state == "running" else state

    def state_given(self, record: Record) -> State:
        """Return the state, without reading the record again if it says that the run has ended."""
        return record.state if record.state != "running" and not self.is_live else self.state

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
            if not self.path.exists():
                raise RbiError(f"{self.path} was moved or deleted.") from error
            try:
                record = Record.read(self._spare_record)
            except RbiError:
                raise DamagedError(f"{error}. Restore it from a copy.") from error
            if not self._has_warned_of_spare:
                _log.warning("%s. Its spare copy is used.", error)
                self._has_warned_of_spare = True
            return record

    @contextmanager
    def lock(self, create: bool = False) -> Iterator[None]:
        """Hold the lease that makes this process the run's only learner."""
        try:
            if create:
                make_folder(self.path, parents=True)
            self._lease = lease.Lease.acquire(self.lock_file, patience=1, keeps_folder=True)
        except OSError as error:
            raise RbiError(
                f"{self.path} can't be written to: {error.strerror}. Choose another directory."
            ) from error
        if self._lease is None:
            host = f", on {self.record().latest.host}" if self.exists else ""
            raise RbiError(
                f"{self.path} already has a learner{host}. Stop it first, or start a new "
                "experiment."
            )
        try:
            with self._lease:
                self.take_stop_request()  # It was meant for an earlier learner.
                yield
        finally:
            self._lease = None

    def require_lease(self) -> None:
        """Raise RbiError if this process is the learner, and may no longer write at `path`."""
        if self._lease is None or self._lease.is_held:
            return
        if file := self._lease.moved_to():
            raise _MovedError(f"{self.path} was moved to {file.parents[1]}.")
        if self.was_taken:
            raise LeaseLostError(
                f"Another learner has taken over {self.path}, because this one was silent for "
                f"{lease.EXPIRY_SECONDS:g} s. This one ends, and has written nothing since."
            )
        raise LeaseLostError(
            f"{self.path} was deleted, or moved to where this process can't follow it, so the run "
            "ends unsaved. If you have its directory, resume that from its last checkpoint."
        )

    def change(self, action: Callable[[], _Result]) -> _Result:
        """Call `action`, and again with the new paths if the directory turns out to have moved."""
        while True:
            try:
                self.require_lease()
                return action()
            except (OSError, RbiError):
                if self._lease and not self._lease.is_held and (file := self._lease.moved_to()):
                    self._lease.file, self.was_moved = file, True
                    self._place_at(file.parents[1])
                else:
                    self.require_lease()
                    raise

    def write(self, path: Path, parts: Iterable[bytes]) -> None:
        """Write one of the run's files, atomically and durably."""
        write_whole(path, parts, check=self.require_lease)

    def remove(self, path: Path) -> None:
        """Remove one of the run's files, if it exists."""
        self.require_lease()
        path.unlink(missing_ok=True)

    def ask_to_stop(self) -> None:
        """Ask the learner to save and stop.

        The request is a file, which unlike a signal also reaches another machine or a container.
        """
        with explain_failed_write(self._stop_file):
            self._stop_file.touch()

    def take_stop_request(self) -> bool:
        """Remove the request to stop, and return whether there was one."""
        self.require_lease()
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
    ) -> Callable[[], None]:
        """Record that the run is resumed, rewrite its config.toml, and add any new copies.

        Returns a function that undoes this.
        """
        before, config = self.record(), self.config_file
        config_before = config.read_bytes() if config.exists() else None
        self._write_copies(launch, copies)
        self._write_config_and_folders(config_text)
        record = before.model_copy(deep=True)
        record.launches.append(launch)
        record.state, record.error, record.game_id = "running", None, game_id
        record.algorithm_file = algorithm_file
        self._write_record(record)

        def undo() -> None:
            self._write_record(before)
            self.write(config, [config_before]) if config_before else self.remove(config)
            if launch.code and copies:
                shutil.rmtree(self.path / launch.code.copies, ignore_errors=True)

        return undo

    def set_state(self, state: State, error: str | None = None) -> None:
        """Record how the latest launch has ended."""
        update = {"state": state, "error": error}
        self.change(lambda: self._write_record(self.record().model_copy(update=update)))

    def _write_copies(self, launch: Launch, copies: Mapping[str, bytes]) -> None:
        if launch.code and copies:
            folder = self.path / launch.code.copies
            # A launch that died before it was recorded may have left other files there.
            self.require_lease()
            shutil.rmtree(folder, ignore_errors=True)
            for name, source in copies.items():
                with explain_failed_write(folder / name):
                    self.require_lease()
                    make_folder((folder / name).parent, parents=True)
                self.write(folder / name, [source])

    def _write_config_and_folders(self, config_text: str) -> None:
        self.write(self.config_file, [config_text.encode()])
        for folder in self._folders:
            with explain_failed_write(folder):
                make_folder(folder)

    def _write_record(self, record: Record) -> None:
        for path in (self.record_file, self._spare_record):
            self.write(path, [json.dumps(record.model_dump(), indent=1).encode()])
