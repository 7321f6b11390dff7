"""Requests to stop: each is met within 10 seconds, whatever the learner is doing."""

import signal

import pytest

from rbi.analysis.listing import describe_runs
from rbi.runs.checkpoints import Checkpoints
from tests.support.commands import (
    ENDLESS,
    FAULTY,
    ONE_WORKER,
    SMALL,
    advance,
    is_gone,
    rbi,
    runs,
    saved_steps,
    small,
    stores,
    wait_until,
)

UNSAVED = f"{SMALL} --serial --steps 1e9 --set eval.every=1e9"
"""Options with which no checkpoint is saved until the run is stopped."""
WITH_DEFAULT_SIGHUP = ["env", "--default-signal=HUP"]


def steps_taken():
    return sum(run["steps"] for run in describe_runs(runs()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_saves_cleans_up_and_prints_how_to_resume(number, shell, capsys):
    run = shell.rbi(f"train ape demo CartPole-v1 {ENDLESS} --n-actors 1", under=WITH_DEFAULT_SIGHUP)
    advance()
    workers = run.workers()
    # Slurm signals every process of a job.
    for process in [*workers, run] if number == signal.SIGUSR1 else [run]:
        process.send_signal(number)
    assert run.finish(10) == 3
    assert len(workers) == 3
    assert all(map(is_gone, workers))
    assert (runs()[0].state, stores()) == ("stopped", [])
    steps = saved_steps()
    assert f"Stopped by {number.name} at {steps:,} steps" in run.output
    assert "Warning" not in run.output
    command = run.output.splitlines()[-1].removeprefix("To go on: rbi ")
    assert rbi(f"{command} --serial --steps {steps + 100}") == 0
    assert f"Resumed at {steps:,} steps" in capsys.readouterr().out


def test_under_nohup_a_hang_up_changes_nothing(shell):
    run = shell.rbi(f"train ape demo CartPole-v1 {ENDLESS} --serial", under=["nohup"])
    advance()
    run.send_signal(signal.SIGHUP)
    advance()
    run.terminate()
    assert run.finish(10) == 3
    assert "Stopped by SIGTERM" in run.output


def test_on_a_slow_disk_the_model_is_saved_and_some_of_the_replay(shell):
    run = shell.rbi(f"train ape demo {FAULTY}:slow_disk {UNSAVED}")
    wait_until(lambda: steps_taken() > 2000)
    run.terminate()
    assert run.finish(10) == 3
    manifest, state = Checkpoints(runs()[0]).recover()
    assert f"at {manifest.moment.step:,} steps, and saved" in run.output
    assert 0 < len(manifest.replay) < len(state.values["chunks"])
    resumed = shell.rbi("resume demo --serial --steps 1")
    assert resumed.finish() == 0
    assert f"Replay holds {64 * len(manifest.replay)} of the" in resumed.output


def test_a_second_ctrl_c_exits_at_once(shell):
    run = shell.rbi(f"train ape demo {FAULTY}:slow_disk {UNSAVED}")
    wait_until(lambda: steps_taken() > 2000)
    run.send_signal(signal.SIGINT)
    wait_until(lambda: any(runs()[0].replay.glob("*.chunks")))
    run.send_signal(signal.SIGINT)
    assert run.finish(10) == 130
    assert "Traceback" not in run.output
    assert (runs()[0].state, stores(), saved_steps()) == ("stopped", [], 0)


def test_a_long_update_is_cut_short(shell, tmp_path):
    options = f"{small('ppo')} --serial --set epochs=65536"
    run = shell.rbi(f"train ppo demo {FAULTY}:announcing_updates {options}")
    wait_until((tmp_path / "updating").exists)
    run.terminate()
    assert run.finish(10) == 3
    assert Checkpoints(runs()[0]).newest_manifest().moment.updates == 1


@pytest.mark.parametrize("workers", ["--serial", ONE_WORKER])
def test_an_environment_that_hangs_does_not_delay_the_stop(workers, shell, tmp_path):
    run = shell.rbi(f"train ape demo {FAULTY}:Hangs {UNSAVED.replace('--serial', workers)}")
    wait_until(steps_taken)
    (tmp_path / "hang").touch()
    wait_until((tmp_path / "hanging").exists)
    run.terminate()
    assert run.finish(10) == 3
    assert saved_steps() > 0


def test_a_signal_during_start_up_stops_cleanly(shell, tmp_path):
    run = shell.rbi(f"train ape demo {FAULTY}:HangsWhenMade")
    wait_until((tmp_path / "hanging").exists)
    run.terminate()
    assert run.finish(10) == 3
    assert run.output == "Stopped by SIGTERM before training began.\n"
