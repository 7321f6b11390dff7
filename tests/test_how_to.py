"""The examples of the pages on callbacks, curricula and data, with fewer steps."""

import functools

import pytest

import rbi
from tests.support import commands
from tests.support.commands import examples, metric, runs, small

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "page, number, name",
    [
        ("callbacks.md", 0, "callback/long_episodes"),
        ("callbacks.md", 1, "callback/pushes_right"),
        ("curriculum.md", 0, "curriculum/force_mag"),
    ],
)
def test_a_callback_of_the_docs_runs(page, number, name, monkeypatch):
    monkeypatch.setattr(rbi, "train", functools.partial(rbi.train, steps=600, serial=True, seed=0))
    exec(examples(page, "python")[number], {})
    assert len(metric(runs()[0], name))


def test_the_scheduled_curriculum_of_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weaker.toml").write_text(examples("curriculum.md", "toml")[0])
    command = examples("curriculum.md", "sh")[0].removeprefix("rbi ")
    assert commands.rbi(f"{command} {small('ppo')} --serial --steps 1024") == 0
    assert metric(runs()[0], "curriculum/force_mag").tolist() == [15, 10, 10, 10]


def test_the_commands_that_give_a_replay_buffer_data_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in examples("data-sets.md", "sh")[-1].splitlines():
        options = f"{small('ape')} --serial --steps 256" if "train" in line else ""
        assert commands.rbi(f"{line.removeprefix('rbi ')} {options}") == 0
    assert [metric(run, "data/steps")[-1] > 100 for run in runs()] == [True, True]
