"""Runs of real processes, through the real launchers."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from rbi.runs.checkpoints import Checkpoints
from rbi.runs.tables import read_table
from tests.support.commands import (
    ENDLESS,
    advance,
    metric,
    rbi,
    runs,
    saved_steps,
    small,
    stores,
    wait_until,
)


@pytest.mark.parametrize("algorithm, actors_first", [("ape", True), ("rbi", False)])
def test_cartpole_is_learnt_through_the_launchers(algorithm, actors_first, shell):
    options = "--preset quick --device cpu --seed 0 --steps 24000 --set eval.every=4000"
    commands = [
        f"learner.sh {algorithm} demo CartPole-v1 new {options}",
        f"actors.sh {algorithm} demo CartPole-v1 {'new' if actors_first else 0} --n-actors 1",
    ]
    first = shell.sh(commands[actors_first])
    wait_until(lambda: "Waiting" in first.output)
    second = shell.sh(commands[not actors_first])
    assert (first.finish(), second.finish()) == (0, 0)
    best = Checkpoints(runs()[0]).newest_manifest().evaluations.best
    assert best.score > 100  # Random play scores 22.
    assert not stores()


def test_actors_are_added_and_wait_for_a_resumed_learner(shell):
    learner = shell.sh(f"learner.sh ape demo CartPole-v1 new {ENDLESS} --set eval.workers=0")
    first = shell.sh("actors.sh ape demo CartPole-v1 -1 --n-actors 1 --n-envs 2 --batch 9")
    advance()
    second = shell.rbi(
        "--multiplay --algorithm=ape --identifier=demo --game=CartPole-v1 --actor-index=2"
    )
    (run,) = runs()
    wait_until(lambda: set(read_table(run, "episodes")["actor"]) == {0, 2})
    episodes = read_table(run, "episodes")
    assert set(episodes["rank"][episodes["actor"] == 0]) == {0.25, 0.75}
    assert set(episodes["rank"][episodes["actor"] == 2]) <= set((np.arange(4) + 0.75) / 4)
    assert "--batch 9 has no effect" in first.output
    second.terminate()
    assert second.finish() == 3
    learner.kill()
    wait_until(lambda: "The learner is gone" in first.output)
    options = f"--steps {saved_steps() + 1000} --set eval.workers=1"
    resumed = shell.sh(f"learner.sh ape demo CartPole-v1 last {options}")
    assert (resumed.finish(), first.finish()) == (0, 0)
    assert "with 1 actor(s), 1 evaluator(s)" in first.output


def test_actors_leave_if_no_learner_comes(capsys):
    assert rbi("actors ape demo CartPole-v1 new --patience 0.1") == 1
    assert "No learner of ape demo CartPole-v1" in capsys.readouterr().err


def test_a_detached_run_is_seen_and_stopped_from_another_shell(shell, capsys):
    assert shell.rbi("train ape demo no_such_game --detach").finish() == 2
    train = shell.rbi(f"train ape demo CartPole-v1 {ENDLESS} --n-actors 1 --detach")
    assert train.finish() == 0
    learner = psutil.Process(int(re.search(r"as process (\d+)", train.output)[1]))
    try:
        assert os.getsid(learner.pid) == learner.pid

        def status():
            capsys.readouterr()
            assert rbi("status --json") == 0
            (run,) = json.loads(capsys.readouterr().out)
            speeds = [one["steps_per_second"] for one in run.get("processes", ())]
            return run if len(speeds) == 4 and speeds[1] else None

        run = wait_until(status)
        assert (run["state"], run["path"]) == ("running", str(runs()[0].path))
        family = {learner.pid, *(child.pid for child in learner.children())}
        assert {one["pid"] for one in run["processes"]} == family
        assert (rbi("clean"), len(stores())) == (0, 1)
        assert rbi("status demo") == 0
        assert "The bottleneck is" in capsys.readouterr().out
        assert rbi("stop demo") == 0
        assert (runs()[0].state, stores()) == ("stopped", [])
        assert saved_steps() >= run["steps"] > 0
    finally:
        with suppress(psutil.NoSuchProcess):
            learner.kill()


def test_four_atari_actors_fit_dockers_ramdisk(shell):
    options = "--preset paper --device cpu --steps 3200 --n-envs 2 --set actors.chunk_steps=400"
    options += " --set eval.episodes=1 --set eval.max_frames=4 --set log.tensorboard=false"
    train = shell.rbi(f"train rbi demo qbert {options} --n-actors 4 --set eval.workers=0")
    peak = 0
    while train.poll() is None:
        sizes = subprocess.run(["du", "-sk", *stores(), "/dev/null"], capture_output=True).stdout
        peak = max(peak, 1024 * int(sizes.split()[0]))
        time.sleep(0.05)
    assert train.finish() == 0
    assert 10e6 < peak < 64e6


@pytest.mark.parametrize("command", ["--help", "clean", "list"])
def test_light_commands_import_no_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "rbi", command]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert " typer\n" in imports
    assert " torch\n" not in imports


@pytest.mark.parametrize("max_lag", [0, 1])
def test_ppo_goes_on_when_an_actor_joins_freezes_or_dies(max_lag, shell):
    options = f"{small('ppo')} --steps 1e9 --set eval.every=1e9 --set checkpoint.minutes=0.01"
    options += f" --set max_policy_lag={max_lag} --set eval.workers=0 --n-actors 1"
    train = shell.rbi(f"train ppo demo CartPole-v1 {options}")
    advance()
    assert metric(runs()[0], "actors/dropped_steps")[-1] == 0
    assert 0.4 * max_lag <= metric(runs()[0], "actors/policy_lag").max() <= max_lag
    other = shell.rbi("actors demo --n-actors 1")
    wait_until(lambda: 1 in read_table(runs()[0], "episodes")["actor"])
    (frozen,) = train.workers()
    frozen.suspend()
    advance()
    frozen.resume()
    other.kill()
    advance()
    train.terminate()
    assert train.finish() == 3
    assert metric(runs()[0], "actors/dropped_steps")[-1] < saved_steps() / 4


def test_actors_may_bring_their_own_exploration(shell, capsys):
    options = f"{ENDLESS} --set eval.workers=0 --set exploration.scale=0"
    shell.rbi(f"learner ddpg demo Pendulum-v1 {options} --set optimiser.lr=1e-9")
    shell.rbi("actors ddpg demo Pendulum-v1 --n-actors 1 --set exploration.scale=100")
    advance()
    assert metric(runs()[0], "shares/at_bounds")[-1] > 0.9
    assert rbi("""actors demo --set 'exploration.kinds=["policy"]'""") == 2
    assert "can't explore by itself" in capsys.readouterr().err


def test_a_terminal_that_only_knows_ascii_ends_no_command(shell, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    code = (
        "import rbi; rbi.train('ape', 'CartPole-v1', {'eval.episodes': 2}, steps=10, serial=True)"
    )
    commands = [
        shell.python("-c", code),
        shell.rbi("config ape CartPole-v1 --set 'env.info_keys=[\"größe\"]'"),
    ]
    assert [command.finish() for command in commands] == [0, 0]
    assert "\\xb1" in commands[0].output
