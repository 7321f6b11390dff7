import numpy as np
import pytest

from rbi.errors import DamagedError
from rbi.runs.directory import RunDirectory
from rbi.runs.packing import pack, unpack
from rbi.runs.tables import (
    COLUMNS,
    Table,
    columns_of,
    read_table,
    rewind_logs,
    settle_logs,
    table_path,
)
from tests.support.damage import damaged_copies


def test_a_packed_block_comes_back_whole_or_not_at_all():
    arrays = {"a": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(3), "none": np.zeros(0)}
    data = pack(arrays, {"steps": 2**70})
    np.testing.assert_equal(tuple(unpack(data)), (arrays, {"steps": 2**70}))
    for damaged in damaged_copies(data):
        with pytest.raises(DamagedError):
            unpack(damaged)


@pytest.fixture
def run(tmp_path):
    run = RunDirectory(tmp_path)
    run.logs.mkdir()
    return run


def append(run, steps, name="loss"):
    table = Table(run, "metrics", COLUMNS["metrics"])
    for step in steps:
        table.add((step, 0, 0.0, name, 0.5))
    table.flush()


def test_numpy_opens_a_table_that_grew_and_was_rewound(run):
    append(run, range(1000))
    sizes = settle_logs(run)
    append(run, [1000, 1001])
    rewind_logs(run, sizes)
    assert len(np.load(table_path(run, "metrics"))) == 1000
    append(run, [1000])
    assert np.load(table_path(run, "metrics"))["step"].tolist() == list(range(1001))


@pytest.mark.parametrize("length", [48, 49, 1000])
def test_a_long_name_is_kept_whole(length, run):
    append(run, [1, 2])
    append(run, [3], "é" * length)
    append(run, [4])
    rows = np.load(table_path(run, "metrics"))
    assert rows["name"].tolist() == ["loss", "loss", "é" * length, "loss"]
    assert rows[["step", "value"]].tolist() == [(step, 0.5) for step in (1, 2, 3, 4)]


def test_a_long_evaluation_mode_is_kept_whole_beside_info_columns(run):
    table = Table(run, "evaluations", columns_of("evaluations", ["success"]))
    for mode in ("short", "m" * 25, "m" * 99):
        table.add((0, 0, 0.0, mode, 0, 1.0, 1, False, 0.0, 0.0, 0.25))
        table.flush()
    rewind_logs(run, settle_logs(run))
    rows = read_table(run, "evaluations")[["mode", "info_success"]].tolist()
    assert rows == [("short", 0.25), ("m" * 25, 0.25), ("m" * 99, 0.25)]


def test_a_table_is_rewound_to_the_same_row_after_it_was_widened(run):
    path = table_path(run, "metrics")
    append(run, range(10))
    narrow = settle_logs(run)
    assert narrow == {"logs/metrics.npy": path.stat().st_size}  # As release 0.3.0 stored it.
    append(run, [10], "x" * 60)
    wide = settle_logs(run)
    append(run, [11], "x" * 600)
    rewind_logs(run, wide)
    assert np.load(path)["step"].tolist() == list(range(11))
    rewind_logs(run, narrow)
    assert np.load(path)["step"].tolist() == list(range(10))


def test_an_empty_table_and_half_a_row_still_load(run):
    assert len(read_table(run, "metrics")) == 0
    append(run, [1])
    with table_path(run, "metrics").open("ab") as file:
        file.write(b"half a row")
    assert read_table(run, "metrics")["step"].tolist() == [1]
    append(run, [2])
    assert read_table(run, "metrics")["step"].tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore")
def test_a_table_with_a_damaged_header_loads_or_is_named(run):
    append(run, [1])
    path, messages = table_path(run, "metrics"), set()
    for damaged in damaged_copies(path.read_bytes()):
        path.write_bytes(damaged)
        try:
            read_table(run, "metrics")
        except DamagedError as error:
            messages.add(str(error))
    assert messages == {f"{path} is damaged. Move it away to go on without it."}
