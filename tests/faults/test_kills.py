"""Runs survive SIGKILL, and commands that start at once do not collide."""

import shlex

import numpy as np
import pytest

from rbi.runs.catalogue import Catalogue
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.tables import read_table
from rbi.store.locks import Lock
from tests.support.commands import (
    ENDLESS,
    ENVS,
    FAULTY,
    ONE_WORKER,
    SMALL,
    advance,
    board,
    is_gone,
    rbi,
    runs,
    saved_steps,
    stores,
    wait_until,
)


def test_a_kill_before_any_change_to_a_file_leaves_a_run_that_resumes(shell, tmp_path):
    options = "--serial --steps 320 --set checkpoint.updates=10 --set log.every=64"
    options += " --set replay.capacity=160 --set eval.every=256"
    arguments = shlex.split(f"train ape demo {ENVS}:Countdown {SMALL} {options}")
    assert shell.python(ENVS.with_name("kill_everywhere.py"), tmp_path, *arguments).finish() == 0

    killed = list(map(RunDirectory, tmp_path.glob("run-*")))
    assert len(killed) > 40
    for run in killed:
        assert run.state == "finished"
        assert Checkpoints(run).recover().manifest.moment[:2] == (320, (320 - 128) * 2 // 16)
        metrics = np.load(run.logs / "metrics.npy")
        steps = metrics["step"][metrics["name"] == "actors/count"].tolist()
        assert steps == sorted(set(steps))
        assert [event.step for event in board(run).Scalars("actors/count")] == steps
        assert (np.diff(read_table(run, "episodes")["step"]) >= 0).all()
        evaluated = read_table(run, "evaluations")["step"].tolist()
        assert evaluated in ([256, 256, 320, 320], [320, 320])
    assert not stores()


@pytest.mark.parametrize("phase", ["starting", "training"])
def test_a_killed_commands_workers_exit_and_its_run_resumes(phase, shell):
    run = shell.rbi(f"train ape demo CartPole-v1 {ENDLESS} --n-actors 1")
    advance() if phase == "training" else wait_until(run.workers)
    workers = run.workers()
    run.kill()
    wait_until(lambda: all(map(is_gone, workers)), seconds=10)
    wait_until(lambda: runs()[0].state == "killed")
    assert rbi(f"resume demo --serial --steps {saved_steps() + 100}") == 0
    assert not stores()


def test_not_even_a_hung_actor_and_its_simulator_outlive_the_launcher(shell, tmp_path):
    run = shell.rbi(f"train ape demo {FAULTY}:Stubborn {ENDLESS} {ONE_WORKER}")
    wait_until((tmp_path / "hanging").exists)
    descendants = run.children(recursive=True)
    assert len(descendants) == 2
    run.kill()
    wait_until(lambda: all(map(is_gone, descendants)), seconds=10)


def test_actors_exit_after_their_patience_if_the_learner_is_not_resumed(shell):
    learner = shell.rbi(f"learner ape demo CartPole-v1 {ENDLESS}")
    wait_until(lambda: runs() and runs()[0].is_live)
    actors = shell.rbi(f"actors demo {ONE_WORKER} --patience 1")
    workers = wait_until(actors.workers)
    learner.kill()
    assert actors.finish() == 1
    assert "The learner was not resumed in 1 s" in actors.output
    assert all(map(is_gone, workers))


@pytest.fixture
def sweep(shell, tmp_path):
    (tmp_path / "study.toml").write_text(
        'preset = "quick"\ngames = "CartPole-v1"\nalgorithms = "ape"\n'
        "settings = {steps = 1e9, eval.workers = 0, checkpoint.minutes = 0.01, env.noop_max = 1}"
    )
    sweep = shell.rbi("sweep study.toml --index 0")
    advance()
    return sweep


def test_a_sweep_says_that_its_run_was_killed_beside_the_runs_warnings(sweep):
    (run,) = sweep.children()
    run.kill()
    assert sweep.finish() == 1
    report = sweep.output.partition("seed 0 failed:")[2]
    assert "env.noop_max has no effect" in report
    assert "It was killed by signal 9." in report


def test_the_runs_of_a_killed_sweep_save_and_exit(sweep):
    descendants = sweep.children(recursive=True)
    sweep.kill()
    try:
        wait_until(lambda: all(map(is_gone, descendants)), seconds=10)
    finally:
        for process in descendants:
            if not is_gone(process):
                process.kill()
    assert (runs()[0].state, stores()) == ("stopped", [])


def test_new_runs_that_start_at_once_each_get_their_own_number(shell):
    lock_file = Catalogue(None).results / ".numbering.lock"
    lock_file.parent.mkdir(parents=True)
    with Lock.acquire(lock_file):
        command = f"train ape demo CartPole-v1 {SMALL} --serial --steps 1"
        commands = [shell.rbi(command) for _ in range(3)]
        for process in commands:
            wait_until(lambda: str(lock_file) in [file.path for file in process.open_files()])  # noqa: B023
    assert [process.finish() for process in commands] == [0, 0, 0]
    assert sorted(run.record().experiment for run in runs()) == [0, 1, 2]
