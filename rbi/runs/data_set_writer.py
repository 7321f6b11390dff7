"""Writes a data set, so that the same command can be repeated after a kill."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rbi.errors import FailedError, RbiError
from rbi.experience.episodes import Recorded
from rbi.runs.data_sets import INDEX_FILE, Contents, DataSet, Entry, Setting
from rbi.store.files import make_folder, write_whole
from rbi.store.lease import Lease

_UNFINISHED = ".unfinished-"
"""The prefix of the files that mark a folder in which a writer is at work, or was killed."""
_CHUNK_FILES = "[0-9]" * 6 + ".chunks"
_FILE_BYTES = 32 * 2**20
_NO_ROOM = "Free some space, or choose another --out."


class DataSetWriter:
    """Adds episodes to a data set. Get one from `writing_data_set`."""

    def __init__(self, path: Path, lease: Lease, contents: Contents) -> None:
        self.path, self._lease, self.contents = path, lease, contents
        self._digest, self._files = hashlib.sha256(), len({one.file for one in contents.episodes})
        for chunks in DataSet(path).episodes() if contents.episodes else ():
            self._digest.update(b"".join(chunk.data for chunk in chunks))
        self._pending: list[tuple[int, Recorded]] = []
        self._pending_bytes = 0

    def add(self, source: int, recorded: Recorded) -> None:
        """Add an episode of the source with that index."""
        self._pending.append((source, recorded))
        self._pending_bytes += sum(map(len, recorded.chunks))
        if self._pending_bytes >= _FILE_BYTES:
            self._write_episodes()
            if self.contents.unfinished:  # An import can't go on, so it is listed only when whole.
                self.flush()

    def flush(self, is_finished: bool = False) -> None:
        """Make the folder a data set of all the episodes so far, unless there is none."""
        self._write_episodes()
        if is_finished:
            self.contents.unfinished = None
        if self.contents.episodes:
            self._write(INDEX_FILE, [self.contents.encode()])

    def _write_episodes(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if not pending:
            return
        name = f"{self._files:06d}.chunks"
        parts = [chunk for _, (chunks, _) in pending for chunk in chunks]
        self._write(name, parts)
        self._digest.update(b"".join(parts))
        self.contents.id, self._files = self._digest.hexdigest()[:16], self._files + 1
        self.contents.episodes += [
            Entry(source, episode.length, episode.score, name, list(map(len, chunks)))
            for source, (chunks, episode) in pending
        ]

    def _write(self, name: str, parts: list[bytes]) -> None:
        write_whole(self.path / name, parts, remedy=_NO_ROOM, check=self._require_lease)

    def _require_lease(self) -> None:
        if not self._lease.is_held:
            raise FailedError(f"{self.path} was moved, deleted or taken over by another command.")


@contextmanager
def writing_data_set(
    path: Path, setting: Setting, sources: list[str], request: str | None = None
) -> Iterator[DataSetWriter]:
    """Yield the only writer of a folder. What it has not flushed when the block ends is removed.

    The folder has to be new or empty, apart from what a killed writer has left. With a `request`,
    it may also hold the unfinished data set of that same request, which the writer then has.
    """
    path = path.expanduser().resolve()
    existed = path.exists()
    contents = Contents(
        setting=setting,
        signature=setting.signature(),
        sources=sources,
        episodes=[],
        unfinished=request,
    )
    try:
        make_folder(path, parents=True)
        _begun_contents(path, request)  # Before the lease's files make it look like ours.
        lease = Lease.acquire(path / f"{_UNFINISHED}writer.lock")
    except OSError as error:
        raise RbiError(f"{path} can't be made: {error.strerror}. Choose another --out.") from error
    if lease is None:
        raise RbiError(f"Another command is writing {path}. Choose another --out.")
    try:
        yield DataSetWriter(path, lease, _begun_contents(path, request) or contents)
    finally:
        is_ours = lease.is_held
        with suppress(OSError, RbiError):
            with lease:
                for file in _unlisted_files(path) if is_ours else ():
                    file.unlink()
            for mark in path.glob(f"{_UNFINISHED}*") if is_ours else ():
                shutil.rmtree(mark) if mark.is_dir() else mark.unlink()
            if not existed:
                path.rmdir()  # It is removed only if it is empty.


def _has_index(path: Path) -> bool:
    """Return whether there is an index. Release 0.3.0 left an empty one if it was killed."""
    return (path / INDEX_FILE).is_file() and (path / INDEX_FILE).stat().st_size > 0


def _unlisted_files(path: Path) -> list[Path]:
    """Return the files that a writer has begun, or that its index does not list."""
    files = [*path.glob(_CHUNK_FILES), *path.glob(".*.part"), *path.glob(INDEX_FILE)]
    listed = {one.file for one in DataSet(path).contents.episodes} if _has_index(path) else set()
    return [file for file in files if file.name not in (listed and {INDEX_FILE, *listed})]


def _begun_contents(path: Path, request: str | None) -> Contents | None:
    """Return the unfinished contents of this request, or None. Raise if the folder holds more."""
    if _has_index(path):
        if request and (contents := DataSet(path).contents).unfinished == request:
            return contents
    else:
        marks = {*path.glob(f"{_UNFINISHED}*"), *path.glob(INDEX_FILE)}
        if set(path.iterdir()) <= {*marks, *(_unlisted_files(path) if marks else ())}:
            return None
    raise RbiError(f"{path} is not empty, and is left as it is. Choose another --out.")
