"""Programs written against a release keep working, and what it stored still opens.

Each folder here was written by its release, through record.py. Never remake one.
"""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rbi
from rbi.aliases import with_former_keys
from rbi.config.config import Config
from tests.releases import interface, record
from tests.support import commands


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def pinned(release):
    return json.loads((release / "interface.json").read_text())


def copied_run(release, name, tmp_path):
    return rbi.Run(shutil.copytree(release / name, tmp_path / "base/results" / name))


def test_every_command_keeps_its_arguments_and_flags(pinned):
    commands_now = interface.commands()
    for name, command in pinned["commands"].items():
        assert commands_now[name]["arguments"] == command["arguments"], name
        assert commands_now[name]["flags"].items() >= command["flags"].items(), name


def test_every_public_name_takes_the_same_calls(release, pinned):
    names_now = interface.public_names(rbi.load_policy(release / "sac.safetensors"))
    for name, members in pinned["names"].items():
        for member, before in members.items():
            now = names_now[name][member]
            if before is None:
                continue
            positional = [one for one in before if one[1] != "KEYWORD_ONLY"]
            assert now[: len(positional)] == positional, (name, member)
            assert all(one in now for one in before), (name, member)
            assert all(len(one) == 3 for one in now if one not in before), (name, member)


def test_every_config_key_is_accepted_with_its_value(pinned):
    for group in pinned["configs"]:
        for algorithm in group["algorithms"]:
            config = Config.from_values(algorithm, group["game"], group["values"])
            assert with_former_keys(config.values()).items() >= group["values"].items(), algorithm


@pytest.mark.slow
def test_a_printed_config_gives_the_same_settings(release):
    given = release / "config.toml"
    options = "--serial --steps 1 --set eval.max_frames=8 --set eval.episodes=1"
    assert commands.rbi(f"train rbi demo pong --config {given} {options}") == 0
    wanted = dict(record.dotted(tomllib.loads(given.read_text())))
    for key in ("seed", "steps", "eval.max_frames", "eval.episodes"):
        del wanted[key]
    assert rbi.Run("demo").config.items() >= wanted.items()


@pytest.mark.parametrize("name", record.RUNS)
def test_a_stored_run_opens_whole_and_acts_as_it_did(release, pinned, name, tmp_path):
    run, before = copied_run(release, name, tmp_path), pinned["runs"][name]
    assert (run.state, run.steps, run.score) == ("finished", 96, before["score"])
    stored = json.loads((run.path / "run.json").read_text())["launches"][-1]["config"]
    assert run.config.items() >= stored.items()
    np.testing.assert_allclose(record.first_actions(run), before["actions"], atol=1e-5)

    assert commands.rbi(f"eval {run.path}") == 0
    report = json.loads((run.path / "eval.json").read_text())
    assert set(report) >= set(before["eval_fields"])
    assert set(report["settings"]) >= set(before["eval_settings"])


@pytest.mark.parametrize("name", record.RUNS)
def test_a_stored_run_resumes_and_logs_the_same_columns(release, pinned, name, tmp_path, capsys):
    run, before = copied_run(release, name, tmp_path), pinned["runs"][name]
    assert commands.rbi(f"resume {run.path} --serial --steps 192") == 0
    output = capsys.readouterr()
    replay = "" if name == "ppo" else ", with 96 steps of replay"
    assert f"Resumed at 96 steps{replay}." in output.out
    assert "Warning" not in output.err
    changes = json.loads((run.path / "run.json").read_text())["launches"][-1]["changes"]
    assert changes == {"steps": [96, 192]}

    columns = record.columns(run)
    for table in ("episodes", "evaluations", "metrics"):
        assert columns[table][: len(before[table])] == before[table]
    metrics = run.metrics()
    assert set(metrics[metrics["step"] > 96]["name"]) >= set(before["metric_names"])


def test_an_export_acts_as_it_did(release, pinned):
    actions = record.first_actions(release / "sac.safetensors")
    np.testing.assert_allclose(actions, pinned["runs"]["sac"]["actions"], atol=1e-5)


def test_listings_keep_their_fields(release, pinned, tmp_path):
    for name in record.RUNS:
        copied_run(release, name, tmp_path)
    assert set(json.loads(record.output_of("list --json"))[0]) >= set(pinned["listing_fields"])
    assert set(rbi.load_runs(config=True).columns) >= set(pinned["load_runs_columns"])
    for part, fields in record.live_status().items():
        assert set(fields) >= set(pinned["status_fields"][part])


@pytest.mark.parametrize(
    "example, options, metric",
    [
        ("cautious.py:Cautious", "--set caution=0.02", "own/excess"),
        ("soft.py:Soft", "--set schedule.temperature=[[1,0.05]]", "own/entropy"),
    ],
)
def test_the_documented_algorithms_train(release, example, options, metric):
    assert commands.train(options, algorithm=f"{release}/{example}", steps=300) == 0
    assert len(commands.metric(commands.runs()[0], metric))


def test_the_documented_encoder_trains(release):
    options = f"--set network.encoder={release}/towers.py:tower --set network.kwargs.width=32"
    assert commands.train(options, algorithm="ppo", steps=256) == 0


@pytest.mark.parametrize(
    "base, fields",
    [
        ("ape", "outputs later target_later action reward discount value target loss"),
        ("ppo", "outputs action log_prob log_ratio entropy advantage value target loss"),
        ("sac", "outputs value target loss"),
    ],
)
def test_a_loss_is_given_the_documented_fields(base, fields, tmp_path):
    (tmp_path / "reader.py").write_text(
        "import rbi\n"
        "class Reader(rbi.Algorithm):\n"
        f"    base = {base!r}\n"
        "    def loss(self, steps):\n"
        f"        for field in {fields.split()}:\n"
        "            values = getattr(steps, field)\n"
        "            tensor = next(iter(values.values())) if isinstance(values, dict) else values\n"
        "            assert tensor.shape[:2] == steps.loss.shape, field\n"
        "        return {'loss': steps.loss, 'read': steps.loss}\n"
    )
    command = f"train {tmp_path}/reader.py:Reader demo {commands.game_for(base)} --serial"
    assert commands.rbi(f"{command} {commands.small(base)} --steps 256") == 0
    assert len(commands.metric(commands.runs()[0], "own/read"))
