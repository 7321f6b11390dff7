import os
import shutil
import stat
import subprocess
import sys

import pytest

from rbi.errors import DamagedError, RbiError
from rbi.store.location import remove_dead_stores, store_path, stores_root
from rbi.store.mailbox import Mailbox


@pytest.fixture
def mailbox(tmp_path):
    mailbox = Mailbox(store_path(stores_root(None), tmp_path / "run"))
    mailbox.create()
    yield mailbox
    mailbox.remove()


def test_letters_come_oldest_first(mailbox):
    for number in range(20):
        Mailbox(mailbox.path, f"actor-{number % 3}").send("chunks", bytes([number]))
    assert [mailbox.read("chunks", name)[0] for name in mailbox.waiting("chunks")] == [*range(20)]


def test_a_launcher_and_the_learner_can_write_at_once(mailbox):
    program = (
        "import sys, pathlib; from rbi.store.mailbox import Mailbox\n"
        "for _ in range(2000): Mailbox(pathlib.Path(sys.argv[1])).send('reports', b'report')"
    )
    with subprocess.Popen([sys.executable, "-c", program, mailbox.path]) as launcher:
        while launcher.poll() is None:
            mailbox.post("weights", b"weights")
            assert mailbox.notice("weights") == b"weights"
    assert (launcher.returncode, len(mailbox.waiting("reports"))) == (0, 2000)


def test_a_killed_holder_frees_its_slot(mailbox):
    program = (
        "import sys, pathlib; from rbi.store.mailbox import Mailbox\n"
        "slot = Mailbox(pathlib.Path(sys.argv[1])).take_slot('actor'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, mailbox.path], **pipes) as holder:
        holder.stdout.readline()
        assert mailbox.take_slot("actor")[:2] == (1, 0)
        holder.kill()
    assert mailbox.take_slot("actor")[:2] == (0, 1)


def test_after_a_wipe_nothing_raises(mailbox):
    shutil.rmtree(mailbox.path)
    mailbox.send("chunks", b"lost")
    assert not mailbox.is_intact
    assert (mailbox.waiting("chunks"), mailbox.notice("weights")) == ([], None)


def test_an_altered_notice_counts_as_a_wipe(mailbox):
    mailbox.post("weights", b"whole")
    assert mailbox.is_intact
    Mailbox(mailbox.path, "other").post("weights", b"who")
    assert not mailbox.is_intact


def test_an_oversized_letter_is_refused_unread(mailbox):
    name = mailbox.send("chunks", b"")
    os.truncate(mailbox.path / "chunks" / name, 2**36)
    with pytest.raises(DamagedError, match="too large"):
        mailbox.read("chunks", name)


def test_only_dead_stores_are_removed(mailbox):
    root = mailbox.path.parent
    for name in ("dead/learner.lock", "not a store/notes"):
        (root / name).parent.mkdir()
        (root / name).touch()
    assert remove_dead_stores(root) == [root / "dead"]
    assert set(root.iterdir()) == {mailbox.path, root / "not a store"}


def test_the_store_is_private(mailbox):
    assert stat.S_IMODE(mailbox.path.stat().st_mode) == 0o700


def test_a_link_in_the_stores_place_is_refused(tmp_path):
    root = stores_root(None)
    root.parent.parent.mkdir()
    root.parent.symlink_to(tmp_path)
    with pytest.raises(RbiError, match="is a link"):
        Mailbox(root / "run").create()


def test_without_a_ramdisk_the_store_goes_to_the_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("RBI_STORE_DIR")
    monkeypatch.setattr("rbi.store.location._RAMDISK", tmp_path / "missing")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    assert stores_root(None).is_relative_to(tmp_path / "temporary")
