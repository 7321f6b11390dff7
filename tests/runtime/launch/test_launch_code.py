"""What a run keeps of the user's code, and what it says after an edit."""

import shutil
import sys

import pytest

import rbi
from tests.support import commands
from tests.support.commands import ENVS, runs, train

pytestmark = pytest.mark.slow


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return shutil.copy(ENVS, tmp_path / "env.py")


def edit(path, old, new, restart=True):
    path.write_text(path.read_text().replace(old, new))
    for name in [name for name in sys.modules if name.startswith("_rbi_user_") and restart]:
        if sys.modules[name].__file__ == str(path):
            del sys.modules[name]


def scores(**options):
    summary = rbi.summarise_runs(rbi.load_runs(config=True), **options)
    return sorted(summary[["median", "runs"]].values.tolist())


def test_seeds_are_pooled_after_a_move_but_not_after_a_flipped_sign(env, tmp_path):
    def train_seed(path, seed):
        wrapper = f"""--set 'env.wrappers=[{{name="{path}:Scaled", factor=1}}]'"""
        assert train(f"--seed {seed} {wrapper}", game=f"{path}:Countdown", steps=32) == 0

    train_seed(env, 0)
    (tmp_path / "moved").mkdir()
    moved = env.rename(tmp_path / "moved/env.py")
    edit(moved, "Gives a reward", "Pays a reward")
    train_seed(moved, 1)
    edit(moved, "3.0", "-3.0")
    train_seed(moved, 2)
    assert scores() == [[-15, 1], [15, 2]]
    assert scores(pool_code=True) == [[15, 3]]
    assert (runs()[0].path / "code/launch-0/env.py").read_bytes() == ENVS.read_bytes()


def test_a_resume_says_and_records_that_the_code_has_changed(env, capsys):
    assert train(game=f"{env}:Countdown", steps=32) == 0
    (run,) = runs()
    (run.code / "launch-0/env.py").write_text("raise SystemExit('A copy was imported.')")
    assert commands.rbi("resume demo --serial --steps 128") == 0
    assert "has changed" not in capsys.readouterr().err

    edit(env, "3.0", "-3.0")
    assert commands.rbi("resume demo --serial --steps 256") == 0
    assert "The code has changed since the last launch, in env.py." in capsys.readouterr().err
    first, second, third = (launch.code for launch in run.record().launches)
    assert (second.changed, second.copies) == ([], first.copies)
    assert (third.changed, third.from_step) == (["env.py"], 128)
    assert (run.path / third.copies / "env.py").read_text() == env.read_text()
    assert set(rbi.load_runs(config=True)["code"]) == {f"{first.digest}+{third.digest}"}


def test_a_file_that_is_edited_after_its_import_is_recorded_as_it_runs(env, capsys):
    assert train(game=f"{env}:Countdown", steps=32) == 0
    edit(env, "3.0", "-3.0", restart=False)
    assert train("--seed 1", game=f"{env}:Countdown", steps=32) == 0
    assert "so the run uses the older code" in capsys.readouterr().err
    assert scores() == [[15, 2]]

    options = f"{commands.SMALL} {commands.ONE_WORKER} --steps 32"
    assert commands.rbi(f"train ape demo {env}:Countdown {options}") == 0
    assert "only the workers use the newer code" in capsys.readouterr().err
    assert (runs()[2].code / "launch-0/env.py.edited").read_text() == env.read_text()


def test_a_run_of_rbis_own_code_keeps_no_copies():
    assert train(steps=1) == 0
    assert (runs()[0].record().latest.code, runs()[0].code.exists()) == (None, False)
