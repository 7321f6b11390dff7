import pytest

from rbi.runtime.system.resources import Memory
from rbi.runtime.workers.leaks import to_restart

MB = 2**20


@pytest.mark.parametrize(
    "growth, free, restarted",
    [
        ({"a": 3000, "b": 0}, 4000, []),
        ({"a": 10, "b": 5000}, 4000, ["b"]),
        ({"a": 1000, "b": 1100, "c": 1200, "d": 900}, 1000, ["c", "b"]),
        ({"a": 100, "b": 100}, 10, []),  # Something else has filled the memory.
    ],
)
def test_the_workers_that_grew_most_restart_once_they_have_taken_more_than_is_left(
    growth, free, restarted
):
    in_bytes = {name: size * MB for name, size in growth.items()}
    assert to_restart(in_bytes, Memory(2**35, free * MB, "it")) == restarted
