"""The former names of config keys and flags work wherever the current ones do."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import rbi
from rbi.aliases import RENAMED_KEYS, current_key, with_former_keys
from rbi.config.overrides import parse_assignment, read_file
from rbi.config.resolve import overridden
from rbi.remote.client_session import client_config
from rbi.runtime.launch.attach import WorkerOptions
from rbi.sweep.study import read_study
from tests.support import commands
from tests.support.building import config_of

RELEASE = Path(__file__).with_name("releases") / "0.3.0"
POINTS = [[1.0, 0.5]]


@pytest.mark.parametrize("old, new", RENAMED_KEYS.items())
def test_a_former_key_sets_the_current_one(old, new, tmp_path):
    (tmp_path / "c.toml").write_text(f"{old} = 1")
    (tmp_path / "study.toml").write_text(
        f"preset = 'quick'\ngames = 'CartPole-v1'\nalgorithms = 'ape'\nsettings.{old} = 1"
    )
    configs = [
        overridden(config_of("ape"), [parse_assignment(f"{old}=1")]),
        overridden(config_of("ape"), read_file(tmp_path / "c.toml")),
        read_study(tmp_path / "study.toml")[0].config,
        config_of("ape", {old: 1}),
    ]
    assert config_of("ape").values()[new] != 1
    assert [config.values()[new] for config in configs] == [1] * 4
    assert old not in configs[0].values()


def test_an_environments_own_arguments_are_not_renamed():
    assert current_key("env.kwargs.actors.players") == "env.kwargs.actors.players"


def test_both_names_in_one_file_are_refused(tmp_path):
    (tmp_path / "c.toml").write_text("[actors]\nnum_envs = 2\nplayers = 2")
    with pytest.raises(rbi.RbiError, match=r"line 3: actors\.num_envs is also set at .*line 2"):
        read_file(tmp_path / "c.toml")


def test_a_runs_config_can_be_changed_under_a_former_name(caplog):
    options = {"steps": 1, "serial": True, "preset": "quick"}
    config = rbi.train("ape", "CartPole-v1", {"eval.episodes": 1}, **options).config
    changed = rbi.train("ape", "CartPole-v1", config | {"actors.players": 3}, **options).config
    assert (changed["actors.players"], changed["actors.num_envs"]) == (3, 3)
    assert "actors.players = 3 is used, and not actors.num_envs = 16" in caplog.text


@pytest.mark.parametrize(
    "text", [f"schedule.exploration.base={POINTS}", f"schedule={{exploration.base={POINTS}}}"]
)
def test_a_schedule_under_the_former_key_replaces_the_presets(text):
    values = overridden(config_of("iqn_lstm", game="pong"), [parse_assignment(text)]).values()
    assert values["schedule"] == {"exploration.epsilon": POINTS}
    schedule = with_former_keys(values)["schedule"]
    assert schedule["exploration.base"] == schedule.get("exploration.base") == POINTS


@pytest.mark.parametrize("key", ["actors.players", "actors.num_envs"])
@pytest.mark.parametrize("game", ["pong", "CartPole-v1", "Pendulum-v1"])
def test_a_subclasss_defaults_win_over_the_preset_under_either_name(key, game, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"import rbi\nclass Mine(rbi.Algorithm):\n    base, defaults = 'ppo', {{{key!r}: 5}}"
    )
    assert config_of(f"{tmp_path}/mine.py:Mine", game=game).run.actors.num_envs == 5


def test_a_users_algorithm_reads_the_former_attributes():
    values = {"exploration.epsilon": 0.25, "exploration.decay_steps": 7}
    exploration = config_of("ape", values).agent.exploration
    assert (exploration.base, exploration.floor_steps) == (0.25, 7)


def test_a_thin_client_may_send_the_former_keys():
    call = SimpleNamespace(exploration={"base": 0.25, "exploration.floor_steps": 7})
    exploration = client_config(config_of("ape"), call).agent.exploration
    assert (exploration.epsilon, exploration.decay_steps) == (0.25, 7)


def test_the_actors_command_takes_the_former_keys():
    texts = ["actors.players=3", "eval.players=1", "exploration.base=0.5"]
    current = ["actors.num_envs=3", "eval.workers=1", "exploration.epsilon=0.5"]
    old, new = (
        WorkerOptions.from_overrides(
            [parse_assignment(text)._replace(origin="") for text in given], None, 0, 1
        )
        for given in (texts, current)
    )
    assert (old, old.evaluators) == (new, 1)


def test_the_former_flags_work_and_are_not_advertised(capsys):
    assert commands.rbi("config ape CartPole-v1 --n-players 3") == 0
    assert "\nnum_envs = 3\n" in capsys.readouterr().out
    assert commands.rbi("train --help") == 0
    assert "--n-players" not in capsys.readouterr().out


@pytest.mark.slow
def test_old_and_new_runs_pool_and_messages_name_the_current_key_once(tmp_path, capsys, caplog):
    old = rbi.Run(shutil.copytree(RELEASE / "rbi", tmp_path / "base/results/old"))
    new = rbi.train("rbi", "pong", old.config, serial=True, identifier="demo", seed=1)
    without_rnd = {key: value for key, value in new.config.items() if not key.startswith("rnd.")}
    assert without_rnd == old.config | {"seed": 1}
    names = set(new.metrics()["name"])
    assert names >= {"schedule/exploration.base", "schedule/exploration.epsilon"}
    assert rbi.summarise_runs(rbi.load_runs(config=True))["runs"].tolist() == [2]

    toml = old.path / "config.toml"
    toml.write_text(toml.read_text().replace("\nplayers = 2\n", "\nplayers = 1\n", 1))
    capsys.readouterr()
    assert commands.rbi(f"resume {old.path} --serial") == 0
    changes = [line for line in capsys.readouterr().out.splitlines() if "Changed" in line]
    assert changes == ["Changed actors.num_envs from 2 to 1."]

    rows = rbi.load_runs(config=True)
    assert rows["config.actors.players"].equals(rows["config.actors.num_envs"])
    assert len(rbi.summarise_runs(rows)) == 2
    assert "differ in actors.num_envs." in caplog.text
    methods = rbi.summarise_runs(rows, by="actors.players")["method"]
    assert set(methods) == {"actors.num_envs=1", "actors.num_envs=2"}

    assert commands.rbi(f"eval {old.path} --step tv") == 0
    report = json.loads((old.path / "eval.json").read_text())
    assert "tv" in report["modes"]
    assert report["settings"]["eval.players"] == report["settings"]["eval.workers"]
