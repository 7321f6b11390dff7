"""A power cut at any point of a run's saves leaves a run that resumes, with all that it had saved.

The cut is simulated. A file holds what it held at its last fsync. A folder either lists what it did
at its last fsync, or what it does now, as when a journal is committed before the data.
"""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

from rbi.runs.directory import RunDirectory
from rbi.runs.tables import read_table
from rbi.runtime.learner.checkpointer import Checkpointer
from tests.support.commands import ENVS, board, train

OPTIONS = (
    "--set checkpoint.updates=6 --set log.every=64 --set replay.capacity=160 --set eval.every=192"
)


class Disk:
    """Keeps each state that a folder could be in after a power cut, with the steps then saved."""

    def __init__(self, root, is_journalled):
        self.root, self.is_journalled = root, is_journalled
        self.synced, self.held, self.states, self.saved_steps = {}, [], {}, 0

    def sync(self, descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        if path.is_relative_to(self.root):
            self.note_state()
            self.synced[self.inode(path)] = (
                self.listing(path) if path.is_dir() else path.read_bytes()
            )
            self.note_state()

    def note_state(self):
        self.states[tuple(self.surviving(self.root, self.root.stat().st_ino))] = self.saved_steps

    def inode(self, path):
        self.held.append(os.open(path, os.O_PATH))  # So that its number is not used again.
        return path.stat().st_ino

    def listing(self, folder, inode=None):
        inode = inode or self.inode
        return [(one, inode(one), stat.S_ISDIR(one.stat().st_mode)) for one in folder.iterdir()]

    def surviving(self, folder, inode):
        now = self.is_journalled and self.listing(folder, lambda path: path.stat().st_ino)
        for path, number, is_folder in sorted(now or self.synced.get(inode, [])):
            if not path.name.endswith((".part", "-lease")):  # They only multiply the states.
                yield (
                    path.relative_to(self.root),
                    None if is_folder else self.synced.get(number, b""),
                )
                yield from self.surviving(path, number) if is_folder else ()


@pytest.mark.slow
@pytest.mark.parametrize("is_journalled", [False, True])
def test_every_state_after_a_power_cut_resumes(is_journalled, tmp_path, monkeypatch, capsys):
    def run_in(folder):
        return train(f"{OPTIONS} --run-dir {folder}/runs/one", game=f"{ENVS}:Countdown", steps=256)

    def save(self, *arguments, save=Checkpointer.save):
        manifest = save(self, *arguments)
        disk.saved_steps = manifest.moment.step
        disk.note_state()
        return manifest

    (tmp_path / "disk").mkdir()
    disk = Disk(tmp_path / "disk", is_journalled)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", disk.sync)
        patch.setattr(Checkpointer, "save", save)
        assert run_in(disk.root) == 0
    for descriptor in disk.held:
        os.close(descriptor)

    monkeypatch.setattr(os, "fsync", lambda _: None)
    assert len(disk.states) > 30
    for number, (state, saved_steps) in enumerate(disk.states.items()):
        (folder := tmp_path / str(number)).mkdir()
        for path, data in state:
            (folder / path).mkdir() if data is None else (folder / path).write_bytes(data)
        capsys.readouterr()
        assert run_in(folder) == 0
        output, warnings = capsys.readouterr()
        assert not warnings
        resumed_at = int(output.partition("Resumed at ")[2].partition(" ")[0] or 0)
        assert resumed_at >= saved_steps
        run = RunDirectory(folder / "runs/one")
        metrics = np.load(run.logs / "metrics.npy")
        steps = metrics["step"][metrics["name"] == "actors/count"].tolist()
        assert steps == sorted(set(steps))
        assert steps[0] == 64
        assert [event.step for event in board(run).Scalars("actors/count")] == steps
        assert read_table(run, "evaluations")["step"][-1] == 256
