"""Reads the columns of a CSV, Parquet or .npz file as arrays. No pickle is ever loaded."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from rbi.errors import RbiError
from rbi.interfaces import Array

_LIST = r"\[|\(.*,|array\(|tensor\("
"""The start of a list. A tuple has a comma, unlike the (4) that a spreadsheet writes for -4."""
_AROUND_NUMBERS = r"np\.\w+|array|tensor|dtype=[\w.]+|[\[\](),]"
"""What Python prints around the numbers of a list, a tuple, an array or a tensor."""
_LONGEST_HEADER = 2**22


class Table:
    """The named columns of a file. A column is decoded only when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix not in _READERS:
            raise RbiError(f"{path} has to end in one of {', '.join(_READERS)}.")
        with _reading(path):
            self._columns: Mapping[str, Any] = _READERS[suffix](path)
        self.names = list(self._columns)

    def numbers(self, name: str) -> Array:
        """Return a column as numbers or booleans [N, ...]. An empty cell is NaN."""
        column = self._column(name)
        if not isinstance(column, np.ndarray):
            return _numbers(column, name, np.arange(len(column)))
        if column.dtype.kind not in "biuf":
            raise RbiError(f"{name!r} holds {column.dtype.name} values. Save it as numbers.")
        return column

    def labels(self, name: str) -> Array:
        """Return a whole number [N] for each cell of a column, which is equal where they are."""
        column = self._column(name)
        if isinstance(column, np.ndarray):
            if column.size != len(column):
                raise RbiError(f"{name!r} has the shape {column.shape}. Give one id in each row.")
            column = pa.array(column.ravel(), from_pandas=True)
        if (row := pc.index(pc.is_null(column, nan_is_null=True), True).as_py()) >= 0:
            raise RbiError(f"{name!r} is empty in row {row + 1:,}. Give an id in every row.")
        with _reading(self.path):
            return pc.dictionary_encode(column).indices.to_numpy().astype(np.int64)

    def _column(self, name: str) -> Any:
        with _reading(self.path):
            try:
                column = self._columns[name]
            except ValueError as error:
                raise RbiError(
                    f"{name!r} in {self.path} is no plain array ({error}). Pickled objects are "
                    "never loaded, so save it as one array of numbers, or as one for each part."
                ) from error
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        elif not np.ndim(column):
            raise RbiError(f"{name!r} is a single value. Give one for each step.")
        return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn the errors of the libraries that read files into `RbiError`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise RbiError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (OSError, ValueError, csv.Error, pa.ArrowException, zipfile.BadZipFile, zlib.error) as e:
        raise RbiError(f"{path} can't be read: {e!s:.300}. Check it, or save it again.") from e


def _read_npz(path: Path) -> Mapping[str, Array]:
    # Unlike np.load, this takes nothing but a zip file.
    return np.lib.npyio.NpzFile(path, allow_pickle=False)  # type: ignore[arg-type]


def _read_parquet(path: Path) -> Mapping[str, Any]:
    """Read a file, or a folder of them. The fields of a struct become columns `name.field`."""
    path.stat()  # For its error message.
    table = pyarrow.parquet.read_table(path)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return _by_name(table)


def _read_csv(path: Path) -> Mapping[str, Any]:
    """Read every cell as text, so that a long id keeps its digits. Empty rows are left out."""
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig") as text:
        header = text.readline(_LONGEST_HEADER)
    delimiter = max(",;\t|", key=header.count)
    names = next(csv.reader([header], delimiter=delimiter), [])
    if len(names) < 2:
        raise RbiError(f"The first line of {path} has to name its columns, with commas between.")
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=["", "None", "NA", "null"],
            strings_can_be_null=True,
        ),
    )
    is_filled = np.logical_or.reduce([one.is_valid().to_numpy() for one in table.columns])
    table = table if is_filled.all() else table.filter(is_filled)
    trimmed = [pc.utf8_trim_whitespace(column) for column in table.columns]
    return _by_name(pa.table(trimmed, [name.strip() for name in table.column_names]))


_READERS = {
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".npz": _read_npz,
}


def _by_name(table: Any) -> dict[str, Any]:
    """Return a table's columns. One with no name, such as pandas' index, is named by its place."""
    names = [name or f"column {place}" for place, name in enumerate(table.column_names, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise RbiError(f"Several columns are named {repeated[0]!r}. Rename or remove all but one.")
    return dict(zip(names, table.columns, strict=True))


def _numbers(column: Any, name: str, rows: Array) -> Array:
    """Convert an Arrow array of N cells to [N, ...]. `rows` [N] are their rows, for messages."""
    if column.null_count:
        is_filled = column.is_valid().to_numpy(zero_copy_only=False)
        filled = _numbers(column.drop_null(), name, rows[is_filled])
        values = np.full((len(column), *filled.shape[1:]), np.nan)
        values[is_filled] = filled
        return values
    kind = column.type
    if not len(column):
        return np.zeros(0)
    if isinstance(kind, pa.FixedShapeTensorType):
        return column.to_numpy_ndarray()
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        if not re.match(_LIST, column[0].as_py()):
            return _parsed(column, name, rows)
        bare = pc.replace_substring_regex(column, _AROUND_NUMBERS, " ")
        return _numbers(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(bare)), name, rows)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        lengths = pc.list_value_length(column).to_numpy()
        if len(odd := np.flatnonzero(lengths != lengths[0])):
            raise RbiError(
                f"{name!r} has {lengths[0]} values in row {rows[0] + 1:,}, but {lengths[odd[0]]} "
                f"in row {rows[odd[0]] + 1:,}. Give the same number in every row."
            )
        values = _numbers(column.flatten(), name, rows.repeat(lengths[0]))
        return values.reshape(len(column), lengths[0], *values.shape[1:])
    if pa.types.is_decimal(kind):
        column = column.cast(pa.float64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        raise RbiError(f"{name!r} holds {kind} values. Save it as numbers, or as lists of them.")
    return column.to_numpy(zero_copy_only=False)


def _parsed(text: Any, name: str, rows: Array) -> Array:
    """Parse N strings as whole numbers, or else as floats, or else as true and false."""
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            text[:100].cast(kind)  # A cast is slow to fail.
            return text.cast(kind).to_numpy(zero_copy_only=False)
    is_flag = text[0].as_py().lower() in ("true", "false")
    pattern = "true|false|0|1" if is_flag else r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf)"
    fits = pc.match_substring_regex(text, f"^({pattern})$", ignore_case=True)
    wrong = max(pc.index(fits, False).as_py(), 0)
    raise RbiError(
        f"{name!r} is {text[wrong].as_py()!r:.80} in row {rows[wrong] + 1:,}. Write a number with "
        "a decimal point and no separators, true or false, or a whole list such as [0.5, 2]."
    )
