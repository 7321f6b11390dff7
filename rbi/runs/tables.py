"""The numpy logs: .npy files of records that grow in place, and that `numpy.load` opens."""

import io
import os
import tokenize
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from rbi.errors import DamagedError
from rbi.interfaces import Array
from rbi.runs.directory import RunDirectory
from rbi.store.files import explain_failed_write, sync

Columns: TypeAlias = list[tuple[str, str]]

_COUNTERS = [("step", "<i8"), ("updates", "<i8"), ("seconds", "<f8")]
_OUTCOME = [("score", "<f8"), ("length", "<i8"), ("capped", "?")]
_VALUES = [("predicted_value", "<f8"), ("realised_return", "<f8")]
COLUMNS: dict[str, Columns] = {
    "episodes": [*_COUNTERS, *_OUTCOME, ("rank", "<f4"), ("actor", "<i4")],
    "evaluations": [*_COUNTERS, ("mode", "<U24"), ("episode", "<i4"), *_OUTCOME, *_VALUES],
    "metrics": [*_COUNTERS, ("name", "<U48"), ("value", "<f8")],
}
"""The columns that each table starts with. Checkpoints' log sizes depend on these widths."""

_CHARACTER_BYTES = 4
_SPARE_CHARACTERS = 16
"""A text column is widened by this much more than it must be, so that it is seldom rewritten."""


class Table:
    """A log file that rows are appended to. Its text columns widen as needed, so no text is cut.

    Rows are written before the header counts them, so a reader never sees half a row.
    """

    def __init__(self, run: RunDirectory, name: str, columns: Columns) -> None:
        """Open the file, or create it with `columns`. An existing file keeps its own columns."""
        self._run, self._name = run, name
        self._pending: list[tuple[Any, ...]] = []
        if not (path := self._path).exists():
            run.write(path, [_header(np.dtype(columns), 0)])
        with path.open("rb") as file:
            self._dtype, self._rows = _read_header(file, path)
            self._start = file.tell()
        self._append(b"")  # Drops half a row, and makes the header count the others.

    def add(self, row: Sequence[Any]) -> None:
        """Add a row, which the next `flush` writes."""
        self._pending.append(tuple(row))

    def flush(self) -> None:
        """Write the rows that were added since the last call."""
        if not self._pending:
            return
        if (dtype := _widened(self._dtype, self._pending)) != self._dtype:
            self._convert(dtype)
        self._append(np.array(self._pending, self._dtype).tobytes())
        self._pending = []

    @property
    def _path(self) -> Path:
        return table_path(self._run, self._name)

    def _append(self, data: bytes) -> None:
        rows = self._rows + len(data) // self._dtype.itemsize
        self._run.require_lease()
        with explain_failed_write(self._path, len(data)), self._path.open("r+b") as file:
            file.seek(self._start + self._rows * self._dtype.itemsize)
            file.write(data)
            file.truncate()
            file.seek(0)
            file.write(_header(self._dtype, rows))
        self._rows = rows

    def _convert(self, dtype: np.dtype[Any]) -> None:
        """Replace the file, atomically, with one that holds the same rows as `dtype`."""
        rows = np.fromfile(self._path, self._dtype, self._rows, offset=self._start)
        header = _header(dtype, self._rows)
        self._run.write(self._path, [header, rows.astype(dtype).tobytes()])
        self._dtype, self._start = dtype, len(header)


def columns_of(name: str, info_keys: Sequence[str]) -> Columns:
    """Return a table's columns. Episodes and evaluations have one more for each logged info key."""
    return COLUMNS[name] + [(f"info_{key}", "<f8") for key in info_keys if name != "metrics"]


def table_path(run: RunDirectory, name: str) -> Path:
    return run.logs / f"{name}.npy"


def read_table(run: RunDirectory, name: str, most: int | None = None) -> Array:
    """Return a table's whole rows, or the first `most`, as a structured array. It may be live."""
    path = table_path(run, name)
    if not path.exists() or not path.stat().st_size:
        return np.zeros(0, COLUMNS[name])
    with path.open("rb") as file:
        dtype, rows = _read_header(file, path)
        return np.fromfile(file, dtype, rows if most is None else min(rows, most))


def settle_logs(run: RunDirectory) -> dict[str, int]:
    """Sync the log files to disk, and return their sizes for `rewind_logs`.

    A table's size is counted as if its text columns had never been widened, so that it still stands
    for the same rows after they are.
    """
    sizes = {}
    for name, path in _log_files(run).items():
        with explain_failed_write(path):
            sync(path)
        if path.suffix == ".npy":
            dtype, rows = _dtype_and_rows(path)
            sizes[name] = _file_size(_unwidened(dtype, path.stem), rows)
        else:
            sizes[name] = path.stat().st_size
            sync(path.parent)
    return sizes


def rewind_logs(run: RunDirectory, sizes: Mapping[str, int]) -> None:
    """Cut the log files back to a checkpoint's `sizes`, so that no curve doubles back."""
    for name, path in _log_files(run).items():
        run.require_lease()
        if not sizes.get(name) or not path.stat().st_size:
            path.unlink()
        elif path.suffix == ".npy":
            _rewind_table(run, path, sizes[name])
        else:
            os.truncate(path, min(sizes[name], path.stat().st_size))


def _rewind_table(run: RunDirectory, path: Path, size: int) -> None:
    dtype, rows = _dtype_and_rows(path)
    unwidened = _unwidened(dtype, path.stem)
    kept_rows = (size - _file_size(unwidened, 0)) // unwidened.itemsize
    os.truncate(path, _file_size(dtype, min(max(kept_rows, 0), rows)))
    Table(run, path.stem, COLUMNS[path.stem])  # Opening it corrects the header's count of rows.


def _log_files(run: RunDirectory) -> dict[str, Path]:
    """Return the tables and TensorBoard files that exist, by their paths within the run."""
    files = [*(table_path(run, name) for name in COLUMNS), *run.tensorboard.glob("*.tfevents.*")]
    return {str(path.relative_to(run.path)): path for path in files if path.exists()}


def _widened(dtype: np.dtype[Any], rows: Sequence[Sequence[Any]]) -> np.dtype[Any]:
    """Return `dtype` with each text column wide enough for `rows`."""
    columns = []
    for index, name in enumerate(dtype.names or ()):
        column = dtype[name]
        if column.kind == "U":
            longest = max(len(row[index]) for row in rows)
            if longest > column.itemsize // _CHARACTER_BYTES:
                column = np.dtype(f"<U{longest + _SPARE_CHARACTERS}")
        columns.append((name, column))
    return np.dtype(columns)


def _unwidened(dtype: np.dtype[Any], table: str) -> np.dtype[Any]:
    """Return `dtype` with each text column as wide as a new `table` has it."""
    initial = dict(COLUMNS[table])
    return np.dtype([(name, initial.get(name, dtype[name])) for name in dtype.names or ()])


def _header(dtype: np.dtype[Any], rows: int) -> bytes:
    """Return a table's .npy header. Numpy pads it, so its size does not depend on `rows`."""
    header = io.BytesIO()
    fields = {"descr": dtype.descr, "fortran_order": False, "shape": (rows,)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _file_size(dtype: np.dtype[Any], rows: int) -> int:
    return len(_header(dtype, rows)) + rows * dtype.itemsize


def _dtype_and_rows(path: Path) -> tuple[np.dtype[Any], int]:
    with path.open("rb") as file:
        return _read_header(file, path)


def _read_header(file: BinaryIO, path: Path) -> tuple[np.dtype[Any], int]:
    """Read past the header, and return the dtype and the number of whole rows.

    The rows are counted from the file's size, since the header may lag behind.
    """
    try:
        np.lib.format.read_magic(file)
        _, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject or not dtype.names or not dtype.itemsize:
            raise ValueError("not a table of plain values")
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise DamagedError(f"{path} is damaged. Move it away to go on without it.") from error
    return dtype, (os.fstat(file.fileno()).st_size - file.tell()) // dtype.itemsize
