"""scripts/result_rows.py, whose rows stand in for a study's run directories."""

import pytest

import rbi
from rbi.sweep.study import read_study
from scripts import result_rows
from tests.support import commands

STUDY = """
preset = "quick"
games = "CartPole-v1"
algorithms = "rbi"
seeds = 3
[settings]
steps = 200
eval = {every = 100, episodes = 3, workers = 0}
"""


def test_rows_from_two_machines_give_the_table_that_the_runs_give(tmp_path):
    study, file = tmp_path / "study.toml", tmp_path / "rows.csv"
    study.write_text(STUDY)
    here, there = tmp_path / "here", tmp_path / "there"
    assert commands.rbi(f"sweep {study} --index 1 --serial --base-dir {here}") == 0
    assert result_rows.save(study, here, file) == [0, 2]
    assert commands.rbi(f"sweep {study} --index 2 --serial --base-dir {there}") == 0
    for _ in range(2):
        assert result_rows.save(study, there, file) == [0]

    for run in (there / "results").iterdir():
        run.rename(here / "results" / f"{run.name}-there")
    columns = ["runs", "mean", "low", "high", "hurt", "drop"]
    expected = rbi.summarise_runs(rbi.load_runs(here, config=True))[columns]
    found = rbi.summarise_runs(result_rows.load(file), ["algorithm", "variant"])
    assert found[["method", "runs"]].values.tolist() == [["rbi", 2]]
    assert found[columns].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3)


def test_the_study_of_atari_100k_gives_both_rules_the_same_settings():
    study = result_rows.RESULTS.parent / "studies" / "atari-100k.toml"
    ours, greedy = (job.config.values() for job in read_study(study)[:2])
    shared = ours.keys() & greedy.keys()
    assert {"batch", "optimiser.lr", "network.convolutions"} <= shared
    assert {key for key in shared if ours[key] != greedy[key]} == set()
