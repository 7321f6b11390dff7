"""Actors that die, raise or hang, and a store that goes away."""

import shutil
import signal
import time

import pytest

from rbi.errors import FailedError
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.tables import read_table
from rbi.runtime.system.restarts import RestartPolicy
from tests.support.commands import (
    ENDLESS,
    ENVS,
    FAULTY,
    ONE_WORKER,
    SMALL,
    advance,
    is_gone,
    rbi,
    runs,
    stores,
    train,
    wait_until,
)


def test_training_outlives_a_killed_actor_and_a_wiped_ramdisk(shell, capsys):
    run = shell.rbi(f"train ape demo CartPole-v1 {ENDLESS} {ONE_WORKER}")
    advance()
    (actor,) = run.workers()
    assert actor.environ()["OMP_NUM_THREADS"] == "1"
    assert len([one for one in actor.threads() if one.user_time > 0.1]) == 1
    assert rbi("resume demo") == 2
    assert "already has a learner" in capsys.readouterr().err
    for number in (signal.SIGKILL, signal.SIGTERM):
        run.workers("actor")[0].send_signal(number)
        wait_until(lambda: f"Actor 0 was killed by signal {number}" in run.output)  # noqa: B023
        advance()
    assert "starts again in 0.5 s" in run.output
    assert "starts again in 1 s" in run.output
    (store,) = stores()
    for lost in (store.parents[2], store / "chunks"):
        earlier = run.output.count("was wiped")
        shutil.rmtree(lost.rename(f"{lost}-gone"), ignore_errors=True)  # Or a new file may save it.
        wait_until(lambda: run.output.count("was wiped") > earlier)  # noqa: B023
        advance()


def test_a_hang_a_crash_and_an_exit_are_each_shown_where_they_happened(shell):
    options = f"{SMALL} --steps 200 {ONE_WORKER} --set actors.timeout=15"
    run = shell.rbi(f"train ape demo {FAULTY}:EveryFaultOnce {options}")
    assert run.finish() == 0
    _, hang, crash, exited = run.output.split("Warning: Actor 0 ")
    assert hang.startswith("hung for 15 s")
    assert crash.startswith("was killed by signal 11")
    assert "SystemExit: had enough" in exited
    assert all(f'{FAULTY}", line' in text for text in (hang, crash, exited))


@pytest.mark.parametrize("workers", ["--serial", ONE_WORKER])
def test_a_suspended_run_has_not_hung(workers, shell, tmp_path):
    options = f"{ENDLESS} {workers} --set actors.timeout=15"
    run = shell.rbi(f"train ape demo {FAULTY}:Waits {options}")
    advance()
    (tmp_path / "wait").touch()
    wait_until((tmp_path / "waiting").exists)
    processes = [run, *run.workers()]
    for process in processes:
        process.suspend()
    time.sleep(16)
    for process in processes:
        process.resume()
        time.sleep(1)  # The launcher looks at its worker while that still sleeps.
    (tmp_path / "wait").unlink()
    assert "hung" not in run.output
    advance()


def test_an_actor_that_always_fails_ends_the_run_with_its_traceback(shell):
    run = shell.rbi(f"train ape demo {ENVS}:Raises {SMALL} {ONE_WORKER}")
    assert run.finish() == 1
    assert 'raise ZeroDivisionError("my own bug")' in run.output.partition("Error: Actor 0")[2]
    assert (runs()[0].state, stores()) == ("failed", [])
    assert len(list(runs()[0].checkpoints.glob("*.json"))) == 2  # The start's, and the end's.


def test_the_crash_count_resets_after_a_long_stretch_of_work():
    restarts = RestartPolicy("Actor 0")
    for _ in range(10):
        restarts.add("died.", worked_for=61)
    restarts.add("died.", worked_for=59)
    restarts.add("died.")
    with pytest.raises(FailedError, match="failed 4 times in a row"):
        restarts.add("died.")


def test_without_actors_the_learner_says_so_and_trains_no_further(shell, capsys):
    learner = shell.rbi(f"learner ape demo CartPole-v1 {ENDLESS} --set replay_ratio=0")
    actors = shell.rbi(f"actors ape demo CartPole-v1 {ONE_WORKER}")
    advance()
    assert rbi("actors demo --n-envs 4096") == 2
    assert "do not fit a replay" in capsys.readouterr().err
    workers, earlier = actors.workers(), learner.output.count("Waiting for actors")
    actors.kill()
    wait_until(lambda: all(map(is_gone, workers)), seconds=10)
    wait_until(lambda: learner.output.count("Waiting for actors") > earlier)
    assert f"rbi actors {runs()[0].path}" in learner.output

    def next_checkpoint():
        after = Checkpoints(runs()[0]).newest_manifest().moment.seconds + 1
        wait_until(lambda: Checkpoints(runs()[0]).newest_manifest().moment.seconds > after)
        return Checkpoints(runs()[0]).newest_manifest().moment

    assert next_checkpoint().updates == next_checkpoint().updates > 0


def test_an_evaluation_that_fails_is_retried_with_other_seeds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert train(f"--set eval.env={FAULTY}:BadSeed", game=f"{ENVS}:Countdown") == 0
    assert "evaluation failed:\nThe environment's observation holds NaN" in capsys.readouterr().err
    assert len(read_table(runs()[0], "evaluations")) == 2


@pytest.mark.slow
def test_a_hang_within_the_learner_is_named_and_costs_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    game = f"{FAULTY}:Hangs"
    assert train(game=game) == 0
    (tmp_path / "hang").touch()
    assert rbi("resume demo --serial --steps 700 --set actors.timeout=1") == 1
    assert "# The hang." in capsys.readouterr().err.partition("An actor hung for 1 s")[2]

    options = f"--set eval.env={game} --set actors.timeout=1"
    assert train(options, game=f"{ENVS}:Countdown") == 1
    assert (
        "own evaluation failed 4 times in a row. The last time, it hung" in capsys.readouterr().err
    )
    (tmp_path / "hang").unlink()
    assert rbi("resume Countdown --serial --set actors.timeout=300") == 0
    assert "Resumed at 600 steps" in capsys.readouterr().out


def test_an_error_in_the_users_code_is_passed_on_after_a_checkpoint():
    with pytest.raises(ZeroDivisionError):
        train(game=f"{ENVS}:Raises")
    assert runs()[0].state == "failed"
    assert len(list(runs()[0].checkpoints.glob("*.json"))) == 2
