"""Whole runs within the test's own process."""

import json
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest

from rbi.algorithms.registry import NAMES
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.tables import read_table
from tests.support.commands import ENVS, board, metric, rbi, runs, saved_steps, stores, train


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", NAMES)
def test_one_seed_gives_identical_weights(algorithm):
    for seed in (5, 5, 6):
        options = f"--seed {seed} --n-actors 2 --set learner.prefetch=true --set eval.every=300"
        assert train(options, algorithm) == 0
    first, second, other = (Checkpoints(run).weights("last") for run in runs())
    assert first.values["updates"] > 0
    np.testing.assert_equal(first.arrays, second.arrays)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(first.arrays, other.arrays)


def test_a_run_logs_raw_scores_and_all_its_metrics(capsys):
    assert train("--set reward.clip=1 --set eval.every=512", "rbi", f"{ENVS}:Countdown", 1024) == 0
    (run,) = runs()
    assert f"Score: 15.0 over 2 episodes.\nResults: {run.path}" in capsys.readouterr().out
    assert set(np.load(run.logs / "episodes.npy")["score"]) == {15}
    evaluations = pd.read_parquet(run.dataframes / "evaluations.parquet")
    assert evaluations.groupby(["step", "mode"]).size().to_dict() == {
        (step, mode): 2 for step in (512, 1024) for mode in ("rerouted", "behavioural")
    }
    assert metric(run, "replay/ratio").tolist() == [1, 2, 2, 2]
    assert metric(run, "replay/steps").tolist() == [256, 512, 768, 1024]
    tags = board(run).Tags()
    scores = {f"episodes/score_{name}" for name in ("mean", "std", "min", "max")}
    others = {"loss/q", "loss/policy", "speed/steps_per_second", "actors/policy_lag"}
    assert scores | others | {"evaluation/score", "evaluation/behavioural_mean"} <= set(
        tags["scalars"]
    )
    assert tags["histograms"]
    assert metric(run, "shares/0") + metric(run, "shares/1") == pytest.approx([1] * 4)
    assert "Finished at 1,024 steps" in run.text_log.read_text()
    assert not stores()


def test_a_run_shorter_than_its_warm_up_warns_and_can_be_played(capsys):
    assert train(steps=10) == 0
    assert "ends before its warm-up" in capsys.readouterr().err
    assert rbi("eval demo --episodes 3") == 0
    report = json.loads((runs()[0].path / "eval.json").read_text())
    assert (len(report["scores"]), report["step"]) == (3, 10)


def test_max_minutes_finishes_the_run():
    assert train("--max-minutes 0.02", steps=10**9) == 0
    (run,) = runs()
    assert run.state == "finished"
    assert read_table(run, "evaluations")["step"][-1] == saved_steps()


def test_steps_extend_a_finished_run_that_was_moved(tmp_path, capsys):
    train()
    moved = RunDirectory(shutil.move(runs()[0].path, tmp_path / "élan vital"))
    assert rbi(f"resume '{moved.path}' --serial --steps 900 --set optimiser.lr=0.5") == 0
    assert "Resumed at 600 steps, with 600 steps of replay" in capsys.readouterr().out
    assert moved.record().launches[1].changes["optimiser.lr"] == (0.005, 0.5)
    assert Checkpoints(moved).newest_manifest().moment[:2] == (900, (900 - 128) * 2 // 16)
    assert read_table(moved, "evaluations")["step"].tolist() == [600, 600, 900, 900]


def test_an_edit_to_the_runs_config_takes_effect():
    train()
    config_file = runs()[0].config_file
    config_file.write_text(config_file.read_text().replace("\nsteps = 600", "\nsteps = 700"))
    assert rbi("resume demo --serial") == 0
    assert saved_steps() == 700


def test_a_run_dir_is_created_and_then_resumed(tmp_path, capsys):
    for steps in (200, 200, 400):
        assert train(f"--run-dir {tmp_path}/job", steps=steps) == 0
    assert set(read_table(RunDirectory(tmp_path / "job"), "evaluations")["step"]) == {200, 400}
    assert train(f"--run-dir {tmp_path}/job", "rbi") == 2
    assert "holds a run of ape demo" in capsys.readouterr().err


def test_a_run_dir_with_the_users_own_files_is_left_alone(tmp_path):
    (tmp_path / "config.toml").write_text("# mine")
    assert train(f"--run-dir {tmp_path}") == 2
    assert (tmp_path / "config.toml").read_text() == "# mine"


def test_old_checkpoints_and_replay_are_removed():
    train(
        "--set checkpoint.updates=10 --set replay.capacity=200 --set checkpoint.snapshots=0",
        steps=2000,
    )
    (run,) = runs()
    assert len(list(run.checkpoints.iterdir())) == 4
    assert len(list(run.replay.iterdir())) <= 4
    assert len(list(run.snapshots.iterdir())) <= 3


def test_experiments_are_numbered_for_each_identity_and_found_by_name(capsys):
    for algorithm in ("ape", "ape", "rbi"):
        train(algorithm=algorithm, steps=1)
    assert [run.record().experiment for run in runs()] == [0, 1, 0]
    assert rbi("postprocess ape_demo") == 2
    assert "fits 2 runs" in capsys.readouterr().err
    assert rbi("postprocess exp_0001") == 0
    assert rbi("learner ape demo CartPole-v1 -1 --serial --steps 2") == 0
    assert [len(run.record().launches) for run in runs()] == [1, 2, 1]


def test_a_random_seed_is_recorded():
    train("--seed random", steps=1)
    assert isinstance(tomllib.loads(runs()[0].config_file.read_text())["seed"], int)


@pytest.mark.parametrize(
    "command, message",
    [
        ("train apex demo pong", "Did you mean ape"),
        ("train ape ../up pong", "can't be an identifier"),
        ("train ape demo pnog", "Did you mean pong"),
        ("train ape demo pong --preset fast", "presets are paper, quick"),
        ("train ape demo pong --device cuda:63", "Set learner.device"),
        ("train ape demo pong --steps many", "--steps many"),
        ("train ape demo pong --preset quick --set env.height=3", "too small"),
        ("train ape demo pong --preset quick --n-envs 4096 --set actors.chunk_steps=99", "fit"),
        ("train ape demo CartPole-v1 --set network.hidden=[65536,65536,65536,65536]", "`network`"),
        ("train r2d2 demo pong --set batch=65536 --set env.stack=256", "A batch would take"),
        ("train ppo demo pong --n-envs 4096 --set actors.chunk_steps=65536", "A chunk would"),
        ("train ape demo pong --steps 1e400", "--steps 1e400"),
        ("train ape demo pong --frobnicate", "--frobnicate"),
        ("train ape =1+1 pong", "can't be an identifier"),
        ("train ape a$b_c pong", "can't be an identifier"),
        (f"train ape demo {ENVS}:Continuous", "Box action spaces. Use ppo, reinforce"),
        ("learner ape demo pong 3", "no experiment"),
        ("learner ape demo pong soon", "new, a number"),
        ("resume nothing", "neither a run's path"),
    ],
)
def test_bad_input_is_refused_before_a_run_is_made(command, message, capsys):
    assert rbi(command) == 2
    assert message in capsys.readouterr().err
    assert not runs()


def test_eval_refuses_a_setting_that_the_weights_depend_on(capsys):
    train(steps=10)
    for setting, message in (("env.stack=2", "depend on"), ("eval.env=Acrobot-v1", "same spaces")):
        assert rbi(f"eval demo --set {setting}") == 2
        assert message in capsys.readouterr().err


def test_a_run_follows_its_environments_file_to_another_place(tmp_path):
    for place, steps in (("here", 10), ("there", 20)):
        (tmp_path / place).mkdir()
        file = shutil.copy(ENVS, tmp_path / place)
        assert train(f"--run-dir {tmp_path}/run", game=f"{file}:Countdown", steps=steps) == 0
        shutil.rmtree(tmp_path / place)
    assert RunDirectory(tmp_path / "run").record().game_id == f"{file}:Countdown"


def test_a_mistake_shows_a_traceback_only_with_debug(capsys):
    for flag in ("", "--debug"):
        assert train(f"--set batch=0 {flag}") == 2
        assert ("Traceback" in capsys.readouterr().err) == bool(flag)


def test_spaces_and_accents_in_every_path(tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "réglages 1.toml").write_text("n-step = 2")
    game = shutil.copy(ENVS, folder / "mon monde.py")
    places = f"--base-dir '{folder}/base é' --store-dir '{folder}/mémoire vive'"
    assert train(f"{places} --config '{folder}/réglages 1.toml'", game=f"'{game}:Countdown'") == 0
    assert rbi(f"resume demo {places} --steps 700 --n-actors 1 --set eval.workers=0") == 0


def test_weights_to_start_from_are_not_ignored_on_a_resume(tmp_path, capsys):
    train(steps=1)
    for _ in range(2):  # As a requeued job repeats its command.
        assert train(f"--run-dir {tmp_path}/job --init-from exp_0000", steps=1) == 0
    assert train(f"--run-dir {runs()[0].path} --init-from {tmp_path}/job") == 2
    assert "--init-from is for a new run" in capsys.readouterr().err
