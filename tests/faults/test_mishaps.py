"""A user's own mishaps get a plain message, and cost nothing that was saved."""

import os
import shutil
from pathlib import Path

import psutil
import pytest

import rbi as package
from rbi.errors import RbiError
from rbi.runs.directory import RunDirectory
from rbi.runs.record import Launch
from tests.support.commands import (
    ENDLESS,
    ENVS,
    FAULTY,
    ONE_WORKER,
    SMALL,
    advance,
    files_of,
    is_gone,
    rbi,
    runs,
    saved_steps,
    stores,
    train,
    wait_until,
)

OWN_ENV = ENVS.read_text() + "\n\nclass Mine(Countdown):\n    action_space = spaces.Discrete(2)\n"
OWN_MODULE = """
import torch, rbi

class Mine(rbi.Algorithm):
    base = "ape"

    def build_modules(self, network):
        self.extra = torch.nn.Linear(2, 2)
"""


@pytest.mark.parametrize("has_spaces", [True, False], ids=["now", "as 0.3.0 records it"])
def test_a_resume_with_other_spaces_changes_nothing(has_spaces, shell, tmp_path):
    (file := tmp_path / "mine.py").write_text(OWN_ENV)
    assert train(game=f"{file}:Mine", steps=300) == 0
    (run,) = runs()
    if not has_spaces:
        record = run.record()
        record.launches = [Launch(**dict(record.latest) | {"spaces": None})]
        run._write_record(record)
    before = files_of(run.path)
    file.write_text(f"{OWN_ENV}    action_space = spaces.Discrete(3)\n")
    resume = shell.rbi("resume demo --serial --steps 900")
    assert resume.finish() == 2
    assert "Traceback" not in resume.output
    assert "Discrete(3)" in resume.output
    assert ("Discrete(2)" in resume.output) == has_spaces
    assert (files_of(run.path), run.state) == (before, "finished")


def test_a_resume_with_a_module_of_another_shape_changes_nothing(shell, tmp_path):
    (file := tmp_path / "own_module.py").write_text(OWN_MODULE)
    written = file.stat().st_mtime
    assert train(algorithm=f"{file}:Mine", steps=100) == 0
    before = files_of(runs()[0].path)
    file.write_text(OWN_MODULE.replace("(2, 2)", "(2, 3)"))
    os.utime(file, (written, written))  # Cached bytecode would now pass for the new code's.
    resume = shell.rbi("resume demo --serial --steps 900")
    assert resume.finish() == 2
    assert "was saved with shape" in resume.output
    assert files_of(runs()[0].path) == before


@pytest.mark.parametrize("workers", ["--serial", "--n-actors 1 --set eval.workers=1"])
def test_a_moved_run_saves_in_its_new_place_and_stops(workers, shell, tmp_path):
    options = f"{ENDLESS} {workers} --set checkpoint.minutes=1e-6 --set eval.every=512"
    learner = shell.rbi(f"train ape demo CartPole-v1 {options}")
    advance()
    old, steps = runs()[0].path, saved_steps()
    moved = RunDirectory(old.rename(tmp_path / "moved"))
    assert learner.finish() == 3
    assert f"To go on: rbi resume {moved.path}" in learner.output
    assert "Traceback" not in learner.output
    assert (old.exists(), moved.state, stores()) == (False, "stopped", [])
    saved = package.Run(moved.path).steps
    assert saved >= steps
    assert f"at {saved:,} steps, and saved" in learner.output
    assert rbi(f"resume {moved.path} --serial --steps {saved + 100}") == 0


def test_a_deleted_run_ends_with_a_plain_message(shell):
    learner = shell.rbi(f"learner ape demo CartPole-v1 {ENDLESS}")
    wait_until(lambda: runs() and runs()[0].is_live)
    actors = shell.rbi(f"actors demo {ONE_WORKER}")
    advance()
    path = runs()[0].path
    wait_until(lambda: shutil.rmtree(path, ignore_errors=True) or not path.exists())
    assert learner.finish() == 1
    assert actors.finish() != 0
    assert "was deleted" in learner.output
    assert "was moved or deleted" in actors.output
    assert "Traceback" not in learner.output + actors.output
    assert (path.exists(), stores()) == (False, [])


def test_an_empty_name_or_path_is_refused(tmp_path, monkeypatch, capsys):
    assert train(steps=50) == 0
    monkeypatch.chdir(runs()[0].path)
    before = files_of(tmp_path)
    new = f"train ape demo CartPole-v1 {SMALL} --steps 100"
    for command in (
        *(f'{name} ""' for name in ("stop", "resume", "eval", "status", "plot", "play")),
        'export " " --out file',
        *(f'{new} --{flag} ""' for flag in ("run-dir", "base-dir", "init-from", "data")),
        f"{new} --run-dir=",
    ):
        assert rbi(command) == 2
        assert "is empty, as an unset shell variable" in capsys.readouterr().err
    for call in (
        lambda: package.Run(""),
        lambda: package.load_policy(""),
        lambda: package.train("ape", "CartPole-v1", steps=1, run_dir=""),
    ):
        with pytest.raises(RbiError, match="is empty"):
            call()
    assert files_of(tmp_path) == before


@pytest.mark.slow
def test_long_vectors_train_unless_the_replay_buffer_could_never_fit(capsys):
    options = "--set replay.capacity=1e8 --set actors.chunk_steps=4 --set network.hidden=[2]"
    assert train(options, game=f"{ENVS}:Wide", steps=10**8) == 2
    assert "0.4 MB of observation each" in capsys.readouterr().err
    assert train(f"{options} --set replay.capacity=1e6", game=f"{ENVS}:Wide", steps=160) == 0


def simulators(folder):
    return [psutil.Process(int(file.suffix[1:])) for file in Path(folder).glob("simulator.*")]


@pytest.mark.parametrize("workers, then", [(ONE_WORKER, "clean"), ("--serial", "resume")])
def test_a_detached_simulator_ends_once_its_killed_run_is_cleaned_or_resumed(
    workers, then, shell, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run = shell.rbi(f"train ape demo {FAULTY}:Detached {ENDLESS} {workers}")
    advance()
    started = simulators(tmp_path)
    try:
        assert rbi("clean") == 0
        run.kill()
        run.wait()
        assert started
        assert not any(map(is_gone, started))
        (tmp_path / "no-simulator").touch()
        resume = f"resume demo --serial --steps {saved_steps() + 10}"
        assert rbi("clean" if then == "clean" else resume) == 0
        wait_until(lambda: all(map(is_gone, started)), seconds=10)
    finally:
        for process in started:
            if not is_gone(process):
                process.kill()


@pytest.mark.parametrize("command", ["eval demo", "record demo --out data"])
def test_a_detached_simulator_ends_once_a_killed_tool_is_cleaned(
    command, shell, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "no-simulator").touch()
    assert train(game=f"{FAULTY}:Detached", steps=100) == 0
    (tmp_path / "no-simulator").rename("slow-simulator")
    tool = shell.rbi(f"{command} --episodes 1")
    wait_until(lambda: simulators(tmp_path))
    tool.kill()
    tool.wait()
    started = simulators(tmp_path)
    assert not any(map(is_gone, started))
    assert rbi("clean") == 0
    wait_until(lambda: all(map(is_gone, started)), seconds=10)


def test_a_killed_actors_detached_simulator_ends_with_it(shell, tmp_path):
    (tmp_path / "only-in-workers").touch()
    run = shell.rbi(f"train ape demo {FAULTY}:Detached {ENDLESS} {ONE_WORKER}")
    advance()
    (tmp_path / "no-simulator").touch()
    started = simulators(tmp_path)
    assert started
    run.workers()[0].kill()
    wait_until(lambda: all(map(is_gone, started)), seconds=20)
    advance()


def test_a_leaking_actor_is_named_and_restarted(shell):
    run = shell.rbi(f"train ape demo {FAULTY}:leaking_in_small_memory {ENDLESS} {ONE_WORKER}")
    (actor,) = wait_until(run.workers)
    wait_until(lambda: is_gone(actor))
    wait_until(lambda: "It starts again" in run.output)
    assert "Actor 0 has grown from" in run.output
    advance()


def test_a_leak_in_the_learners_process_saves_the_run_and_ends_it(shell):
    run = shell.rbi(f"train ape demo {FAULTY}:leaking_in_small_memory {ENDLESS} --serial")
    assert run.finish() == 1
    assert "The learner has grown by" in run.output
    assert saved_steps() > 0


def test_a_long_evaluation_shows_its_progress_at_normal_priority(shell, capsys):
    options = "--steps 64 --set eval.max_frames=1e9 --set eval.workers=1 --set eval.at_start=true"
    run = shell.rbi(f"train ape demo {ENVS}:Endless {SMALL} --n-actors 1 {options}")

    def status():
        rbi("status")
        return "Evaluating." in (text := capsys.readouterr().out) and "at step" in text and text

    text = wait_until(status)
    assert "0 of 2 episodes done" in text
    assert "eval.max_frames" in text
    assert " left" not in text
    assert [worker.nice() for worker in run.workers("evaluator")] == [run.nice()]
