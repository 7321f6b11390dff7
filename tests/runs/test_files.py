import numpy as np
import pytest

from rbi.errors import DamagedError
from rbi.runs.directory import RunDirectory
from rbi.runs.packing import pack, unpack
from rbi.runs.tables import COLUMNS, Table, read_table, rewind_logs, settle_logs, table_path


def test_a_packed_block_comes_back_whole_or_not_at_all():
    arrays = {"a": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(3), "none": np.zeros(0)}
    data = pack(arrays, {"steps": 2**70})
    np.testing.assert_equal(tuple(unpack(data)), (arrays, {"steps": 2**70}))
    for place in range(len(data)):
        flipped = bytearray(data)
        flipped[place] ^= 1 << place % 8
        for damaged in (bytes(flipped), data[:place]):
            with pytest.raises(DamagedError):
                unpack(damaged)


@pytest.fixture
def run(tmp_path):
    run = RunDirectory(tmp_path)
    run.logs.mkdir()
    return run


def append(run, steps):
    table = Table(table_path(run, "metrics"), COLUMNS["metrics"])
    for step in steps:
        table.add((step, 0, 0.0, "loss", 0.5))
    table.flush()


def test_numpy_opens_a_table_that_grew_and_was_rewound(run):
    append(run, range(1000))
    sizes = settle_logs(run)
    append(run, [1000, 1001])
    rewind_logs(run, sizes)
    append(run, [1000])
    assert np.load(table_path(run, "metrics"))["step"].tolist() == list(range(1001))


def test_an_empty_table_and_half_a_row_still_load(run):
    assert len(read_table(run, "metrics")) == 0
    append(run, [1])
    with table_path(run, "metrics").open("ab") as file:
        file.write(b"half a row")
    assert read_table(run, "metrics")["step"].tolist() == [1]
    append(run, [2])
    assert read_table(run, "metrics")["step"].tolist() == [1, 2]
