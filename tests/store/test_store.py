import os
import shutil
import stat
import subprocess
import sys

import pytest

from rbi.errors import DamagedError, RbiError
from rbi.store.location import remove_dead_stores, store_path, stores_root
from rbi.store.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(store_path(stores_root(None), tmp_path / "run"))
    store.create()
    yield store
    store.remove()


def test_messages_come_oldest_first(store):
    for number in range(20):
        Store(store.path, f"actor-{number % 3}").send("chunks", bytes([number]))
    assert [store.read("chunks", name)[0] for name in store.waiting("chunks")] == [*range(20)]


def test_a_launcher_and_the_learner_can_write_at_once(store):
    program = (
        "import sys, pathlib; from rbi.store.store import Store\n"
        "for _ in range(2000): Store(pathlib.Path(sys.argv[1])).send('reports', b'report')"
    )
    with subprocess.Popen([sys.executable, "-c", program, store.path]) as launcher:
        while launcher.poll() is None:
            store.put("weights", b"weights")
            assert store.get("weights") == b"weights"
    assert (launcher.returncode, len(store.waiting("reports"))) == (0, 2000)


def test_a_killed_holder_frees_its_slot(store):
    program = (
        "import sys, pathlib; from rbi.store.store import Store\n"
        "slot = Store(pathlib.Path(sys.argv[1])).take_slot('actor'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, store.path], **pipes) as holder:
        holder.stdout.readline()
        assert store.take_slot("actor")[:2] == (1, 0)
        holder.kill()
    assert store.take_slot("actor")[:2] == (0, 1)


def test_after_a_wipe_nothing_raises(store):
    shutil.rmtree(store.path)
    store.send("chunks", b"lost")
    assert not store.is_intact
    assert (store.waiting("chunks"), store.get("weights")) == ([], None)


def test_an_altered_key_counts_as_a_wipe(store):
    store.put("weights", b"whole")
    assert store.is_intact
    Store(store.path, "other").put("weights", b"who")
    assert not store.is_intact


def test_an_oversized_message_is_refused_unread(store):
    name = store.send("chunks", b"")
    os.truncate(store.path / "chunks" / name, 2**36)
    with pytest.raises(DamagedError, match="too large"):
        store.read("chunks", name)


def test_only_dead_stores_are_removed(store):
    root = store.path.parent
    for name in ("dead/learner.lock", "not a store/notes"):
        (root / name).parent.mkdir()
        (root / name).touch()
    assert remove_dead_stores(root) == [root / "dead"]
    assert set(root.iterdir()) == {store.path, root / "not a store"}


def test_the_store_is_private(store):
    assert stat.S_IMODE(store.path.stat().st_mode) == 0o700


def test_a_link_in_the_stores_place_is_refused(tmp_path):
    root = stores_root(None)
    root.parent.parent.mkdir()
    root.parent.symlink_to(tmp_path)
    with pytest.raises(RbiError, match="is a link"):
        Store(root / "run").create()


def test_without_a_ramdisk_the_store_goes_to_the_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("RBI_STORE_DIR")
    monkeypatch.setattr("rbi.store.location._RAMDISK", tmp_path / "missing")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    assert stores_root(None).is_relative_to(tmp_path / "temporary")
