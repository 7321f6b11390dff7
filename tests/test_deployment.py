"""The Slurm script and the compose file, as far as they can run without Slurm or Docker."""

import re
import signal
import sys

import pytest
import yaml

import rbi
from tests.support import commands
from tests.support.commands import CHECKOUT, ENDLESS, ONE_WORKER, SMALL, runs, saved_steps


@pytest.fixture
def scontrol(tmp_path, monkeypatch):
    """A file to which a stand-in for that command adds its arguments."""
    scripts = {
        "scontrol": f'echo "$@" >> "{tmp_path}/calls"',
        "rbi": f'exec "{sys.executable}" "{CHECKOUT}/main.py" "$@"',
    }
    for name, line in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    (tmp_path / "calls").touch()
    return tmp_path / "calls"


def test_a_slurm_job_requeues_itself_when_it_is_warned_and_only_then(shell, scontrol):
    for number, code in [(signal.SIGUSR1, 0), (signal.SIGTERM, 3)]:
        job = shell.sh(f"install/slurm.sh ape demo CartPole-v1 {ENDLESS} {ONE_WORKER}")
        commands.advance()
        job.send_signal(number)
        assert job.finish() == code
        assert [run.state for run in runs()] == ["stopped"]
    assert "Resumed at" in job.output
    assert shell.sh("install/slurm.sh ape demo no-such-game").finish() == 2
    assert scontrol.read_text() == "requeue 42\n"


def test_the_commands_of_the_compose_file_train_one_run_together(shell, tmp_path):
    text = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", (CHECKOUT / "install/compose.yml").read_text())
    services = yaml.safe_load(text.replace("=/data", f"={tmp_path}/base"))["services"]
    learner, actors = (" ".join(services[name]["command"]) for name in ("learner", "actors"))
    started = [shell.rbi(actors), shell.rbi(f"{learner} {SMALL} --steps 500")]
    assert [one.finish() for one in started] == [0, 0]
    assert (saved_steps(), rbi.Run("demo").state) == (500, "finished")
