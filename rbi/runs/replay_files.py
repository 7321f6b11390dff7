"""The replay buffer on disk: its chunks, unchanged, packed into files that are written once."""

import logging
import time
from collections.abc import Callable, Container, Iterable, Iterator

from rbi.errors import DamagedError, NoRoomError
from rbi.experience.chunk import Chunk
from rbi.experience.ring import StoredChunk
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Packs
from rbi.store.files import read_whole

_PACK_BYTES = 32 * 2**20
_log = logging.getLogger(__name__)


class ReplayFiles:
    """Saves a replay buffer incrementally, and loads it again."""

    def __init__(self, run: RunDirectory, launch: int) -> None:
        self._run, self._launch = run, launch
        self._packs: Packs = {}

    def load(self, packs: Packs, wanted: Container[int]) -> Iterator[tuple[int, Chunk]]:
        """Yield the chunks whose numbers are `wanted`, oldest first, with those numbers.

        Damaged chunks and files are skipped with a warning.
        """
        self._packs = dict(packs)
        for name, entries in sorted(packs.items(), key=lambda pack: pack[1][0]):
            path = self._run.replay / name
            try:
                data = read_whole(path)
            except DamagedError as error:
                _log.warning("The replay file %s. Going on without it.", error)
                continue
            damaged, end = [], 0
            for number, size in entries:
                start, end = end, end + size
                try:
                    if number in wanted:
                        yield number, Chunk(data[start:end])
                except DamagedError as error:
                    damaged.append(error)
            if damaged:
                message = "%d chunk(s) of the replay file %s are left out: %s."
                _log.warning(message, len(damaged), path, damaged[0])

    def save(self, chunks: Iterable[StoredChunk], deadline: Callable[[], float]) -> Packs:
        """Write the chunks that are not yet saved, and return the files that hold any of `chunks`.

        Writing stops at `deadline()`, a time of `time.monotonic`. If the disk fills up, the files
        of this call are removed again and NoRoomError is raised.
        """
        by_number = {chunk.number: chunk for chunk in chunks}
        self._packs = {
            name: entries
            for name, entries in self._packs.items()
            if any(number in by_number for number, _ in entries)
        }
        newest_saved = max((entries[-1][0] for entries in self._packs.values()), default=-1)
        written: Packs = {}
        seconds_per_file = 0.0
        try:
            for pack in _packs_of(one for one in by_number.values() if one.number > newest_saved):
                if (started := time.monotonic()) + seconds_per_file > deadline():
                    break
                # A launch that goes back to an older checkpoint numbers its chunks as the last did.
                name = f"{pack[0].number:010d}-launch-{self._launch}.chunks"
                self._run.write(self._run.replay / name, [chunk.data for chunk in pack])
                written[name] = [(chunk.number, len(chunk.data)) for chunk in pack]
                seconds_per_file = time.monotonic() - started
        except NoRoomError:
            for name in written:
                self._run.remove(self._run.replay / name)
            raise
        self._packs |= written
        return dict(self._packs)

    def remove_all(self) -> None:
        """Remove every file of the replay buffer."""
        for path in self._run.replay.glob("*.chunks"):
            self._run.remove(path)
        self._packs = {}


def _packs_of(chunks: Iterable[StoredChunk]) -> Iterator[list[StoredChunk]]:
    """Split chunks into groups of about the size of one file."""
    pack: list[StoredChunk] = []
    size = 0
    for chunk in chunks:
        pack.append(chunk)
        size += len(chunk.data)
        if size >= _PACK_BYTES:
            yield pack
            pack, size = [], 0
    if pack:
        yield pack
