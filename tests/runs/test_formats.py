"""What each released format stored still opens. Never remake these folders: add one instead."""

import shutil
from pathlib import Path

import pytest

import rbi
from rbi.aliases import with_former_keys
from rbi.runs.directory import RunDirectory
from rbi.runtime.launch.saved_agent import stored_config
from tests.support import commands

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", ["rbi_rnn", "ppo"])
def test_a_stored_run_opens_plots_and_resumes(folder, name, tmp_path, capsys):
    """They were made on another machine, so the one that names an environment needs the flag."""
    run = rbi.Run(shutil.copytree(folder / name, tmp_path / name))
    assert (run.state, run.steps, set(run.evaluations()["step"])) == ("finished", 96, {48, 96})
    values = with_former_keys(stored_config(RunDirectory(run.path)).values())
    assert not values["rnd.enabled"]
    assert run.config == {key: v for key, v in values.items() if not key.startswith("rnd.")}
    assert commands.rbi(f"plot {run.path} --out {tmp_path}/curves.png") == 0
    assert commands.rbi(f"eval {run.path} --checkpoint best --allow-import") == 0
    assert commands.rbi(f"resume {run.path} --serial --steps 192 --allow-import") == 0
    output = capsys.readouterr()
    replay = ", with 96 steps of replay" if name == "rbi_rnn" else ""
    assert f"Resumed at 96 steps{replay}." in output.out
    assert "Replay holds" not in output.err
    assert set(run.evaluations()["step"]) == {48, 96, 144, 192}


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_exported_file_plays(folder):
    policy = rbi.load_policy(folder / "exported.safetensors")
    assert policy.act(policy.make_env().reset(seed=0)[0]) in (0, 1)
