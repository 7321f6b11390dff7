"""Stored configs are brought up to the current version, in runs and in exports alike."""

import json
import shutil
from pathlib import Path

import pytest

import rbi
from rbi.runs import migrations
from rbi.runs.migrations import CONFIG_VERSION, migrated_config
from rbi.runs.packing import read_packed
from rbi.runtime.launch.saved_agent import SavedAgent
from tests.support import commands

RELEASE = Path(__file__).parents[1] / "releases/0.3.0"


def test_only_the_migrations_after_the_stored_version_run():
    config = {"gae_lambda": 0.9, "baseline": False, "actors.players": 2}
    old, later = (
        migrated_config({"config": config} | version, Path("run"))
        for version in ({}, {"config_version": 1})
    )
    assert later.items() >= {"gae_lambda": 0.9, "baseline": False, "actors.num_envs": 2}.items()
    assert not later.keys() & {"actors.players", "objective", "whole_episodes"}
    assert old == later | {"objective": "clipped", "whole_episodes": False}


@pytest.mark.parametrize("prefetch, lookahead", [(True, 3), (False, 0)])
def test_an_old_run_samples_as_far_ahead_as_it_did(prefetch, lookahead):
    config = {"replay.capacity": 100, "learner.prefetch": prefetch}
    assert migrated_config({"config": config}, Path("run"))["replay.lookahead"] == lookahead


def test_a_config_of_a_later_version_asks_for_an_upgrade():
    with pytest.raises(rbi.RbiError, match=r"run has config version .* Upgrade rbi"):
        migrated_config({"config": {}, "config_version": CONFIG_VERSION + 1}, Path("run"))


@pytest.mark.parametrize("source", ["sac", "sac.safetensors"])
def test_a_new_migration_reaches_runs_and_exports(source, monkeypatch):
    def migration(config):
        return config | {"steps": 2 * config["steps"]}

    monkeypatch.setattr(migrations, "_MIGRATIONS", [*migrations._MIGRATIONS, migration])
    assert SavedAgent.find(str(RELEASE / source), None, "last", False).config.run.steps == 192


def test_what_is_stored_now_carries_the_current_version(tmp_path):
    run = shutil.copytree(RELEASE / "ppo", tmp_path / "ppo")
    assert commands.rbi(f"resume {run} --serial") == 0
    assert commands.rbi(f"export {run} --out {tmp_path}/agent") == 0
    stored = json.loads((run / "run.json").read_text())["launches"]
    stored.append(read_packed(tmp_path / "agent").values)
    assert [one["config_version"] for one in stored] == [CONFIG_VERSION] * 3
