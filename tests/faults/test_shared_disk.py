"""A run has one learner, even where nodes see neither each other's locks nor the same time."""

import json
import multiprocessing
import shutil
import time

import pytest

from rbi.runs.directory import RunDirectory
from rbi.store import lease, locks
from tests.support.commands import (
    ENDLESS,
    SMALL,
    advance,
    files_of,
    rbi,
    runs,
    saved_steps,
    wait_until,
)

TRAIN = f"train ape demo CartPole-v1 {ENDLESS} --serial"


def state_seen_from(shell, host, **node):
    listing = shell.on_node(host, "list --json", **node)
    assert listing.finish() == 0
    return json.loads(listing.output)[0]["state"]


@pytest.mark.parametrize("kind, clock", [("local", 3600), ("absent", -3600)])
def test_another_node_lists_a_live_run_is_refused_and_stops_it(kind, clock, shell):
    learner = shell.on_node("a", TRAIN, kind, clock)
    advance()
    assert state_seen_from(shell, "b", locks=kind) == "running"
    second = shell.on_node("b", "resume demo --serial", kind)
    assert second.finish() == 2
    assert "already has a learner, on a." in second.output
    assert len(runs()[0].record().launches) == 1
    assert shell.on_node("b", "stop demo", kind).finish() == 0
    assert learner.finish() == 3
    assert state_seen_from(shell, "b", locks=kind) == "stopped"


@pytest.mark.parametrize("clock", [3600, -3600])
def test_a_requeued_job_takes_over_and_the_sleeper_writes_nothing_more(clock, shell):
    sleeper = shell.on_node("a", TRAIN, clock=clock)
    advance()
    sleeper.suspend()
    assert state_seen_from(shell, "b") == "killed"
    steps = saved_steps() + 5000
    assert shell.on_node("b", f"resume demo --serial --steps {steps}").finish() == 0
    (run,) = runs()
    run.ask_to_stop()  # It is not the sleeper's to remove.
    before = files_of(run.path.parents[1])
    sleeper.resume()
    assert sleeper.finish() == 1
    assert "Another learner has taken over" in sleeper.output
    assert "Traceback" not in sleeper.output
    assert files_of(run.path.parents[1]) == before
    assert (run.state, saved_steps()) == ("finished", steps)


def test_a_requeued_sweep_waits_for_the_leases_of_its_killed_predecessor(shell, tmp_path):
    study = (
        'preset = "quick"\ngames = "CartPole-v1"\nalgorithms = "ape"\n'
        "settings = {steps = 1e9, eval.workers = 0, checkpoint.minutes = 0.01}"
    )
    (tmp_path / "study.toml").write_text(study)
    first = shell.on_node("a", "sweep study.toml --index 0 --serial")
    advance()
    second = shell.on_node("b", "sweep study.toml --index 0 --serial")
    assert second.finish() == 0
    assert "Skipped" in second.output
    first.suspend()
    for process in (*first.children(), first):
        process.kill()
    third = shell.on_node("b", "sweep study.toml --index 0 --serial")
    wait_until(lambda: len(runs()[0].record().launches) == 2 or third.poll() is not None)
    third.terminate()
    assert third.finish() == 3
    assert len(runs()) == 1


def test_nodes_that_start_at_once_each_get_their_own_number(shell):
    command = f"train ape demo CartPole-v1 {SMALL} --serial --steps 1"
    commands = [shell.on_node(host, command, "absent") for host in "abc"]
    assert [process.finish() for process in commands] == [0, 0, 0]
    assert sorted(run.record().experiment for run in runs()) == [0, 1, 2]


def count_under_a_lease(folder, times):
    locks._try_flock = lambda *_: True
    for _ in range(times):
        with lease.Lease.acquire(folder / "count.lock", patience=200):
            count = int((folder / "count").read_text())
            time.sleep(0.002)
            (folder / "count").write_text(str(count + 1))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_lease_alone_excludes_other_processes(tmp_path):
    (tmp_path / "count").write_text("0")
    fork = multiprocessing.get_context("fork")
    counters = [fork.Process(target=count_under_a_lease, args=(tmp_path, 40)) for _ in range(6)]
    for counter in counters:
        counter.start()
    for counter in counters:
        counter.join()
    assert (tmp_path / "count").read_text() == "240"


def test_a_copy_of_a_live_run_is_not_live(tmp_path):
    assert rbi(f"train ape demo CartPole-v1 {SMALL} --serial --steps 1") == 0
    with (run := runs()[0]).lock():
        shutil.copytree(run.path, tmp_path / "copy")
        assert (run.is_live, RunDirectory(tmp_path / "copy").is_live) == (True, False)
