"""Replay on disk: chunks, as they are, packed into files that are written once."""

import logging
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

from rbi.errors import DamagedError
from rbi.experience.chunk import Chunk
from rbi.experience.ring import Held
from rbi.runs.manifest import Packs
from rbi.store.files import write_whole

_PACK_BYTES = 32 * 2**20
_log = logging.getLogger(__name__)


class ReplayFiles:
    def __init__(self, folder: Path, launch: int) -> None:
        self._folder, self._launch = folder, launch
        self._packs: Packs = {}

    def load(self, packs: Packs, wanted: Container[int]) -> Iterator[tuple[int, Chunk]]:
        """The wanted chunks, oldest first. Damaged ones are named and passed over."""
        self._packs = dict(packs)
        for name, entries in sorted(packs.items(), key=lambda pack: pack[1][0]):
            path = self._folder / name
            if not path.is_file():
                _log.warning("The replay file %s is missing. Going on without it.", path)
                continue
            with path.open("rb") as file:
                found = [(number, file.read(size)) for number, size in entries]
            damaged = []
            for number, data in found:
                try:
                    if number in wanted:
                        yield number, Chunk(data)
                except DamagedError as error:
                    damaged.append(error)
            if damaged:
                message = "%d chunk(s) of the replay file %s are left out: %s."
                _log.warning(message, len(damaged), path, damaged[0])

    def save(self, chunks: Iterable[Held], out_of_time: Callable[[], bool]) -> Packs:
        """Write the new chunks while there is time. Returns the files that hold any of `chunks`."""
        held = {chunk.number: chunk for chunk in chunks}
        self._packs = {
            name: entries
            for name, entries in self._packs.items()
            if any(number in held for number, _ in entries)
        }
        newest_saved = max((entries[-1][0] for entries in self._packs.values()), default=-1)
        for pack in _packs_of(chunk for chunk in held.values() if chunk.number > newest_saved):
            if out_of_time():
                break
            # A launch that goes back to an older checkpoint numbers its chunks as the last one did.
            name = f"{pack[0].number:010d}-launch-{self._launch}.chunks"
            write_whole(self._folder / name, [chunk.data for chunk in pack])
            self._packs[name] = [(chunk.number, len(chunk.data)) for chunk in pack]
        return dict(self._packs)


def _packs_of(chunks: Iterable[Held]) -> Iterator[list[Held]]:
    pack: list[Held] = []
    size = 0
    for chunk in chunks:
        pack.append(chunk)
        size += len(chunk.data)
        if size >= _PACK_BYTES:
            yield pack
            pack, size = [], 0
    if pack:
        yield pack
