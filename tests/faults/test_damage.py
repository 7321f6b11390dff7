"""Files and chunks that are truncated or have a flipped bit."""

import json
import re
from pathlib import Path

import pytest

from rbi.runs.checkpoints import Checkpoints
from rbi.runs.tables import read_table
from tests.support.commands import FAULTY, SMALL, board, rbi, runs, train
from tests.support.damage import cut_short, flip_a_bit

either_damage = pytest.mark.parametrize("damage", [flip_a_bit, cut_short])


@pytest.mark.slow
@either_damage
@pytest.mark.parametrize("suffix", ["json", "safetensors"])
def test_a_damaged_checkpoint_falls_back_and_no_step_is_logged_twice(suffix, damage, capsys):
    train("--set checkpoint.updates=50", steps=1200)
    (run,) = runs()
    newest = max(run.checkpoints.glob(f"*.{suffix}"))
    damage(newest)
    assert rbi("resume demo --serial") == 0
    output = capsys.readouterr()
    assert str(newest) in output.err
    assert "Resumed at 960 steps, with 960 steps of replay" in output.out
    metrics = read_table(run, "metrics")
    steps = metrics["step"][metrics["name"] == "replay/steps"].tolist()
    assert steps == [256, 512, 768, 1024, 1200]
    assert [event.step for event in board(run).Scalars("replay/steps")] == steps
    assert len(read_table(run, "evaluations")) == 2


def test_with_no_intact_checkpoint_nothing_is_removed(capsys):
    train()
    (run,) = runs()
    for manifest in run.checkpoints.glob("*.json"):
        flip_a_bit(manifest)
    before = {path: path.read_bytes() for path in run.path.rglob("*.*")}
    assert rbi("resume demo --serial") == 2
    assert "No checkpoint" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run.path.rglob("*.*")} == before


@pytest.mark.slow
@pytest.mark.parametrize("damage, left", [(flip_a_bit, 576), (cut_short, 320), (Path.unlink, 0)])
def test_a_damaged_replay_file_costs_only_the_chunks_that_are_hit(damage, left, capsys):
    train(steps=640)
    (replay_file,) = runs()[0].replay.iterdir()
    damage(replay_file)
    assert rbi("resume demo --serial --steps 800") == 0
    warnings = capsys.readouterr().err
    assert str(replay_file) in warnings
    held = int(re.search(r"Replay holds (\d+) of the 640 steps", warnings)[1])
    assert held == left or (damage is cut_short and held == left - 64)


@either_damage
def test_damaged_weights_fall_back_to_the_checkpoint_before(damage, capsys):
    train("--set checkpoint.updates=50", steps=1200)
    (run,) = runs()
    newest = run.snapshots / Checkpoints(run).newest_manifest().weights
    damage(newest)
    assert rbi("eval demo") == 0
    assert str(newest) in capsys.readouterr().err
    assert json.loads((run.path / "eval.json").read_text())["step"] == 960


def test_a_damaged_record_falls_back_to_its_backup_and_is_repaired(capsys):
    train()
    (run,) = runs()
    cut_short(run.record_file)
    assert rbi("resume demo --serial --steps 700") == 0
    assert f"{run.record_file} is damaged" in capsys.readouterr().err
    assert len(json.loads(run.record_file.read_text())["launches"]) == 2


def test_a_damaged_chunk_is_skipped_and_a_damaged_evaluation_is_repeated(shell):
    run = shell.rbi(f"train ape demo {FAULTY}:garbling_the_store {SMALL} --serial --steps 600")
    assert run.finish() == 0
    assert re.search(r"The chunk \S+actor-0 is left out: its checksum", run.output)
    assert re.search(r"The report \S+ is damaged", run.output)
    assert read_table(runs()[0], "evaluations")["step"].tolist() == [600, 600]
