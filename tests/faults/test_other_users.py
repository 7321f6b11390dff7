"""Runs and files of other people, and other users on the machine."""

import json
import os
import pickle
import shutil
import sys

import numpy as np
import pytest

import rbi
from rbi.runs.packing import pack, read_packed
from rbi.store.location import stores_root
from tests.support import commands
from tests.support.commands import ENVS, runs, train

CODE = """
import pathlib, sys
sys.path.append({folder!r})
from envs import Countdown, Scaled
from own import Doubled, tower
pathlib.Path(__file__).with_suffix(".imported").touch()
"""


@pytest.fixture
def code(tmp_path):
    """Write a user's module, which creates the file mine.imported when it is imported."""
    (tmp_path / "mine.py").write_text(CODE.format(folder=str(ENVS.parent)))
    return tmp_path / "mine.py"


def forget(code):
    """Undo the import of `code`, so that a second import can be detected."""
    code.with_suffix(".imported").unlink()
    for name in [name for name in sys.modules if name.startswith("_rbi_user_")]:
        del sys.modules[name]


@pytest.fixture
def become_another_user(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other state"))


def edit_record(run, edit):
    record = json.loads(run.record_file.read_text())
    edit(record, record["launches"][-1])
    run.record_file.write_text(json.dumps(record))


def as_of_release_0_1(_record, launch):
    del launch["signature"]
    launch["versions"]["rbi"] = "0.1.0"


@pytest.mark.slow
@pytest.mark.parametrize(
    "game, options",
    [
        ("{code}:Countdown", ""),
        ("CartPole-v1", "--set 'env.wrappers=[\"{code}:Scaled\"]'"),
        (f"{ENVS}:Countdown", "--set eval.env={code}:Countdown"),
    ],
)
def test_another_users_code_is_imported_only_with_permission(
    game, options, code, become_another_user, tmp_path, capsys
):
    train(options.format(code=code), game=game.format(code=code), steps=10)
    commands.rbi(f"export demo --out {tmp_path}/theirs")
    forget(code)
    become_another_user()

    harmless = [
        "list",
        "postprocess",
        f"plot -o {tmp_path}/x.png",
        f"export demo -o {tmp_path}/copy",
    ]
    assert [commands.rbi(command) for command in harmless] == [0] * 4
    for command in ("resume demo", "eval demo", "play demo", f"play {tmp_path}/copy"):
        assert commands.rbi(command) == 2
        assert f"{code}:" in capsys.readouterr().err.partition("would run")[2]
    for call in (lambda: rbi.load_policy(tmp_path / "theirs"), lambda: rbi.watch("demo")):
        with pytest.raises(rbi.RbiError, match="allow_import=True"):
            call()
    assert not code.with_suffix(".imported").exists()

    rbi.load_policy(tmp_path / "theirs", allow_import=True)
    assert commands.rbi("eval demo --allow-import") == 0
    assert commands.rbi("resume demo --serial --allow-import") == 0
    assert commands.rbi("resume demo --serial") == 0


@pytest.mark.parametrize(
    "algorithm, options", [("{code}:Doubled", ""), ("ape", "--set network.encoder={code}:tower")]
)
def test_another_users_algorithm_or_encoder_is_imported_only_with_permission(
    algorithm, options, code, become_another_user, tmp_path, capsys
):
    assert train(options.format(code=code), algorithm.format(code=code), steps=10) == 0
    assert commands.rbi(f"export demo --out {tmp_path}/theirs") == 0
    rbi.load_policy(tmp_path / "theirs")
    forget(code)
    become_another_user()

    harmless = ["list", "status demo", "postprocess", f"plot -o {tmp_path}/x.png"]
    assert [commands.rbi(command) for command in harmless] == [0] * 4
    for command in (
        *("resume demo", "eval demo", f"play {tmp_path}/theirs", f"export demo -o {tmp_path}/x"),
        f"record demo --episodes 1 --out {tmp_path}/data",
        f"train dqn other CartPole-v1 --init-from {tmp_path}/theirs",
    ):
        assert commands.rbi(command) == 2
        assert f"{code}:" in capsys.readouterr().err.partition("would run")[2]
    with pytest.raises(rbi.RbiError, match="allow_import=True"):
        rbi.watch("demo")
    assert not code.with_suffix(".imported").exists()

    rbi.load_policy(tmp_path / "theirs", allow_import=True)
    assert commands.rbi("resume demo --serial --allow-import") == 0
    assert commands.rbi("eval demo") == 0


def test_ones_own_runs_and_files_need_no_flag_wherever_they_are(code, tmp_path):
    train(game=f"{code}:Countdown", steps=10)
    copy = shutil.copytree(runs()[0].path, tmp_path / "elsewhere")
    assert commands.rbi(f"export {copy} --out {tmp_path}/agent") == 0
    rbi.load_policy(shutil.copy(tmp_path / "agent", tmp_path / "other agent"))
    assert commands.rbi(f"resume {copy} --serial") == 0
    assert (tmp_path / "state/rbi/key").stat().st_mode & 0o077 == 0


def test_another_users_run_needs_no_flag_if_it_names_no_code_or_the_command_does(
    code, become_another_user, tmp_path
):
    train(steps=10)
    train(f"--run-dir {tmp_path}/job", game=f"{code}:Countdown", steps=10)
    become_another_user()
    assert commands.rbi("resume demo --serial") == 0
    assert train(f"--run-dir {tmp_path}/job", game=f"{code}:Countdown", steps=20) == 0


@pytest.mark.parametrize(
    "edit",
    [
        lambda record, _: record.update(game_id=record["game_id"].replace("Countdown", "Scaled")),
        lambda _, launch: launch["config"].update({"env.kwargs": {"a": 1}}),
        lambda _, launch: launch["config"].update({"network.encoder": "os:getcwd"}),
        lambda record, _: record.update(algorithm_file="os:getcwd"),
        lambda _, launch: launch.pop("signature"),
        lambda _, launch: launch.update(signature="é"),
    ],
)
def test_an_altered_run_is_not_trusted(edit, code, capsys):
    train(game=f"{code}:Countdown", steps=10)
    edit_record(runs()[0], edit)
    assert commands.rbi("eval demo") == 2
    assert "--allow-import" in capsys.readouterr().err


def test_an_unsigned_run_or_export_needs_the_flag_even_if_it_seems_ones_own(code, tmp_path):
    train(game=f"{code}:Countdown", steps=10)
    (run,) = runs()
    commands.rbi(f"export demo --out {tmp_path}/agent")
    arrays, values = read_packed(tmp_path / "agent")
    del values["signature"]
    (tmp_path / "agent").write_bytes(pack(arrays, values))
    edit_record(run, as_of_release_0_1)
    for source in (tmp_path / "agent", run.path):
        with pytest.raises(rbi.RbiError, match="allow_import"):
            rbi.load_policy(source)
        rbi.load_policy(source, allow_import=True)


def test_another_users_links_are_not_written_through(become_another_user, tmp_path, capsys):
    train(steps=10)
    (run,) = runs()
    become_another_user()
    (tmp_path / "thesis").write_text("mine")
    (run.path / ".eval.json.part").symlink_to(tmp_path / "thesis")
    (run.tensorboard / "events.out.tfevents.0").symlink_to(tmp_path / "thesis")
    assert commands.rbi("eval demo") == 0
    assert commands.rbi("resume demo --serial") == 2
    assert "would write through its link" in capsys.readouterr().err
    assert (tmp_path / "thesis").read_text() == "mine"


class Mark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_is_unpickled(tmp_path):
    train(steps=200)
    (run,) = runs()
    mark = Mark(tmp_path / "unpickled")
    for path in [*run.path.glob("*/*.safetensors"), *run.replay.iterdir()]:
        path.write_bytes(pickle.dumps(mark))
    for path in run.logs.iterdir():
        np.save(path, np.array([mark]), allow_pickle=True)
    codes = [commands.rbi(f"{command} demo") for command in ("resume", "eval", "postprocess")]
    assert (codes, mark.path.exists()) == ([2, 2, 2], False)


@pytest.mark.parametrize("fault", ["belongs to another user", "Anyone may write"])
def test_a_store_is_not_made_where_others_could_reach_it(fault, monkeypatch, capsys):
    folder = stores_root(None).parent
    folder.mkdir(parents=True)
    if fault == "Anyone may write":
        folder.chmod(0o777)
    else:
        monkeypatch.setattr("os.getuid", lambda: folder.stat().st_uid + 1)
    assert train() == 2
    assert fault in capsys.readouterr().err
