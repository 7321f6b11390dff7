"""Full file systems and tight memory, in a mount namespace of the test's own."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from rbi.runs.checkpoints import Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runtime.system.resources import tightest_memory, usable_cores
from tests.support.commands import (
    ENDLESS,
    FAULTY,
    ONE_WORKER,
    SMALL,
    advance,
    rbi,
    runs,
    saved_steps,
    train,
    wait_until,
)

BULKY = f"{FAULTY}:Bulky"


@pytest.fixture
def namespace(shell):
    """Yield a function that mounts a tmpfs in a new namespace.

    That returns the command prefix that enters the namespace, and the mount's path from outside.
    """
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("This system allows no user namespaces.")
    holders = []

    def mount(path, size):
        script = f'mkdir -p {shlex.quote(str(path))} && mount -t tmpfs -o size={size} x "$0"'
        holder = subprocess.Popen(
            ["unshare", "-rm", "sh", "-c", f"{script} && echo && read _", path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        holders.append(holder)
        assert holder.stdout.readline()
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        return enter, Path(f"/proc/{holder.pid}/root{path}")

    yield mount
    for holder in holders:
        holder.communicate()


def fill(folder):
    with pytest.raises(OSError, match="No space"), (folder / "filler").open("ab", 0) as file:
        while True:
            file.write(bytes(4096))


def assert_clean_error(output, *parts):
    assert "Traceback" not in output
    assert all(part in output for part in parts)


def test_a_ramdisk_too_small_for_the_weights_is_refused_at_the_start(namespace, shell):
    inside, _ = namespace(os.environ["RBI_STORE_DIR"], "64k")
    run = shell.rbi(f"train ape demo {BULKY} {SMALL} --serial", under=inside)
    assert run.finish() == 1
    assert_clean_error(
        run.output, "Two copies of the weights need 0.1 MB", "65.5 kB free", "--shm-size"
    )


def test_a_ramdisk_that_fills_up_ends_the_run_after_a_checkpoint(namespace, shell):
    inside, ramdisk = namespace(os.environ["RBI_STORE_DIR"], "4m")
    run = shell.rbi(f"train ape demo CartPole-v1 {ENDLESS} {ONE_WORKER}", under=inside)
    advance()
    wait_until(lambda: fill(ramdisk) or run.poll() is not None)
    assert run.finish() == 1
    assert_clean_error(
        run.output, "There is no room", "free of 4.2 MB", "RBI_STORE_DIR", "rbi resume"
    )
    assert rbi(f"resume demo --serial --steps {saved_steps() + 100}") == 0


def test_replay_that_fills_the_disk_is_warned_of_and_the_run_resumes_without_it(
    namespace, shell, tmp_path
):
    inside, disk = namespace(tmp_path / "disk", "12m")
    (disk / "spare").write_bytes(bytes(2**16))
    command = f"train ape demo {BULKY} {ENDLESS} --serial --run-dir {tmp_path}/disk/run"
    run = shell.rbi(f"{command} --set replay_ratio=2", under=inside)
    assert run.finish() == 1
    assert_clean_error(run.output, "Warning: Saved replay takes 4,0", "Error: There is no room")
    assert (
        "free of 12.6 MB. Free some space and resume. Setting checkpoint.replay=false" in run.output
    )
    saved = RunDirectory(shutil.copytree(disk / "run", tmp_path / "copy"))
    steps = Checkpoints(saved).recover().manifest.moment.step
    assert (steps > 1000, saved.state) == (True, "failed")

    fill(disk)
    (disk / "spare").unlink()  # Room for the run's record, but not for a checkpoint.
    options = f"--steps {steps + 3000} --set checkpoint.replay=false"
    assert shell.rbi(f"{command} {options}", under=inside).finish() == 0
    assert not list((disk / "run/replay").iterdir())


def test_a_disk_that_others_fill_leaves_the_last_checkpoint_intact(namespace, shell, tmp_path):
    inside, disk = namespace(tmp_path / "disk", "8m")
    command = f"train ape demo CartPole-v1 {ENDLESS} --serial --run-dir {tmp_path}/disk/run"
    run = shell.rbi(command, under=inside)
    wait_until(lambda: any(disk.glob("run/checkpoints/00000002.json")))
    wait_until(lambda: fill(disk) or run.poll() is not None)
    fill(disk)
    again = shell.rbi(command, under=inside)
    assert (run.finish(), again.finish()) == (1, 2)
    for output in (run.output, again.output):
        assert_clean_error(output, "There is no room", "free of 8.4 MB")
    copy = shutil.copytree(disk / "run", tmp_path / "copy")
    steps = Checkpoints(RunDirectory(copy)).newest_manifest().moment.step
    resumed = shell.rbi(f"resume {copy} --serial --steps {steps + 100}")
    assert resumed.finish() == 0
    assert f"Resumed at {steps:,} steps, with {steps:,} steps of replay" in resumed.output


def test_replay_that_would_outgrow_a_cgroup_gets_an_early_warning(namespace, shell):
    inside, groups = namespace("/sys/fs/cgroup", "1m")
    for group in (groups, groups / "memory"):  # Whichever version this machine has.
        group.mkdir(exist_ok=True)
        (group / "memory.max").write_text("1000000000\n")
        (group / "memory.stat").write_text("anon 400000000\nfile 500000000\n")
    options = f"{ENDLESS} --serial --set replay.capacity=1e6 --set replay_ratio=16"
    run = shell.rbi(f"train ape demo {BULKY} {options}", under=inside)
    wait_until(lambda: "cgroup has 600.0 MB free of 1.0 GB. Set replay.capacity to" in run.output)
    assert saved_steps() < 100_000
    for group in (groups, groups / "memory"):
        (group / "memory.stat").write_text("anon 900000000\n")
    assert run.finish() == 1
    assert_clean_error(run.output, "Error: Replay takes 4,", "100.0 MB free")
    # The memory guard starts at 1,000 rows, and each episode has one row that is no step.
    assert (runs()[0].state, saved_steps() >= 500) == ("failed", True)
    assert len(Checkpoints(runs()[0]).recover().state.arrays["priorities"]) >= 1000


@pytest.mark.parametrize(
    "membership, files",
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": "5000",
                "slurm/job/memory.stat": "anon 1500\nshmem 500\nfile 2000",
                "slurm/job/cpu.max": "50000 100000",
                "slurm/job/step/memory.max": "max",
                "slurm/job/step/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "5000",
                "memory/job/memory.stat": "shmem 9\ntotal_rss 1500\ntotal_shmem 500",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_the_limits_of_both_versions_of_cgroups_are_found(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("rbi.runtime.system.resources._MOUNT", tmp_path)
    monkeypatch.setattr("rbi.runtime.system.resources._MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert (tightest_memory()[:2], usable_cores()) == ((5000, 3000), 1)


def test_a_replay_buffer_that_is_overwritten_too_fast_is_an_error(capsys):
    options = "--n-actors 8 --set actors.chunk_steps=1 --set n_step=20"
    assert train(f"{options} --set replay.capacity=128", steps=2000) == 1
    assert "before they make a whole window. Raise replay.capacity" in capsys.readouterr().err
