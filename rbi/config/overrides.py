"""Overrides: the values that the user gives, in TOML files and with `--set`."""

import codecs
import itertools
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rbi.config.keys import canonical
from rbi.errors import RbiError
from rbi.settings import flatten

_MAX_FILE_BYTES = 2**20
_MAX_FILES = 100
_MAX_DEPTH = 32
_log = logging.getLogger(__name__)


class Override(NamedTuple):
    """A value that the user gave for one config key."""

    key: str
    value: Any
    """The new value, or a function that computes it from all the values so far."""
    origin: str
    """Where the user wrote it, for messages."""
    optional: bool = False
    """If true, an algorithm that lacks the key ignores it with a warning, and does not fail."""


def parse_assignment(text: str) -> Override:
    """Parse `key=value`. The value is read as TOML if it can be, and otherwise as plain text."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise RbiError(f"--set {text} is not of the form key=value, such as --set batch=64.")
    try:
        parsed = _parse(f"value = {value}")["value"]
    except ValueError:
        parsed = _number_or_text(value.strip())
    return Override(canonical(key), parsed, f"--set {text}")


def from_argument(config: Mapping[str, Any] | str | os.PathLike[str] | None) -> list[Override]:
    """Return the `config` argument of `rbi.train` as overrides."""
    if isinstance(config, str | os.PathLike):
        return read_file(Path(config))
    given = {key.replace("-", "_"): _plain(value) for key, value in flatten(config or {})}
    for key, value in given.items():
        # `Run.config` has both names of a renamed key, and a program that changes one may know
        # only the former. So that one wins.
        if given.get(name := canonical(key), value) != value:
            message = "config: %s = %s is used, and not %s = %s, which is the same setting."
            _log.warning(message, key, value, name, given[name])
    former_last = sorted(given, key=lambda key: canonical(key) != key)
    return [Override(canonical(key), given[key], "config") for key in former_last]


def _plain(value: Any) -> Any:
    """Convert a path to text, and numpy's numbers and arrays to Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def read_file(path: Path) -> list[Override]:
    """Return the overrides of a TOML file, after those of the files that it `extends`."""
    files = list(itertools.islice(_with_ancestors(path.expanduser(), []), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        raise RbiError(f"{path} extends more than {_MAX_FILES} files. Merge some of them.")
    return [override for file in files for override in file.overrides(file.tables)]


def _with_ancestors(path: Path, extended_by: Sequence[Path]) -> Iterator["TomlFile"]:
    """Yield the files that `path` extends, depth first, and then that file itself."""
    if len(extended_by) > _MAX_FILES:
        raise RbiError(f"{extended_by[0]} extends more than {_MAX_FILES} files. Merge some.")
    file = TomlFile(path, extended_by)
    if any(map(path.samefile, extended_by)):
        loop = " -> ".join(map(str, [*extended_by, path]))
        raise RbiError(f"Config files extend each other in a loop: {loop}. Remove one `extends`.")
    parents = file.tables.pop("extends", [])
    parents = parents if isinstance(parents, list) else [parents]
    if not all(isinstance(parent, str) for parent in parents):
        raise RbiError(f"{file.place('extends')}: extends takes a file name or a list.")
    for parent in parents:
        yield from _with_ancestors(path.parent / os.path.expanduser(parent), [*extended_by, path])  # noqa: PTH111
    yield file


class TomlFile:
    """A parsed TOML file, which can tell the line that each key is on."""

    def __init__(self, path: Path, extended_by: Sequence[Path] = ()) -> None:
        self.path, self.text = path, _read_text(path, extended_by)
        try:
            self.tables = _parse(self.text)
        except ValueError as error:
            raise RbiError(
                f"{path} is not valid TOML: {error}. Write `key = value`, with text in straight "
                "quotes, and true or false in lower case."
            ) from error

    def overrides(self, tables: Mapping[str, Any], section: str = "") -> list[Override]:
        """Return the settings in `tables`, which the file holds under the prefix `section`."""
        by_key: dict[str, Override] = {}
        for written, value in flatten(tables):
            key, place = canonical(written), self.place(section + written)
            if key in by_key:
                raise RbiError(f"{place}: {key} is also set at {by_key[key].origin}. Remove one.")
            by_key[key] = Override(key, value, place)
        return list(by_key.values())

    def place(self, key: str) -> str:
        """Return the file and line of a key, or of the inline table that holds it."""
        section = ""
        for number, line in enumerate(self.text.split("\n"), start=1):
            stripped = re.sub(r"""[\s"']""", "", line)
            if header := re.fullmatch(r"\[([\w.-]+)\](#.*)?", stripped):
                section = f"{header[1]}."
            elif "=" in stripped and f"{key}.".startswith(
                f"{section}{stripped.partition('=')[0]}."
            ):
                return f"{self.path}, line {number}"
        return str(self.path)


def _parse(text: str) -> dict[str, Any]:
    """Parse TOML, or raise ValueError. Deep nesting is refused, since later code recurses."""
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise ValueError("its brackets are nested too deeply") from None
    level: list[Any] = [tables]
    for _ in range(_MAX_DEPTH):
        inner = [one.values() if isinstance(one, dict) else one for one in level]
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise ValueError("its tables are nested too deeply")
    return tables


def _number_or_text(text: str) -> float | str:
    # TOML wants a digit on both sides of the point; people write .99 all the same.
    return float(text) if re.fullmatch(r"[+-]?(\d+\.|\.\d+)([eE][+-]?\d+)?", text) else text


def _read_text(path: Path, extended_by: Sequence[Path]) -> str:
    """Read a config file in UTF-8 or UTF-16, with any kind of line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        named_in = f", which {extended_by[-1]} extends," if extended_by else ""
        reason = getattr(error, "strerror", error)
        raise RbiError(
            f"The config file {path}{named_in} can't be read: {reason}. Check its path."
        ) from error
    if len(data) > _MAX_FILE_BYTES:
        raise RbiError(f"{path} is over 1 MiB, too large for a config file. Check its path.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise RbiError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
    if "\0" in text:
        raise RbiError(
            f"{path} is not text, or is UTF-16 with no byte-order mark. Save it as UTF-8."
        )
    return re.sub(r"\r\n?", "\n", text)


def last_value(overrides: Sequence[Override], key: str, default: Any) -> Any:
    """Return the value that the last override of `key` gives, or `default`."""
    return next((one.value for one in reversed(overrides) if one.key == key), default)
