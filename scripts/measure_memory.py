"""Measure the replay buffer's bytes per step, and the store's peak size with four actors.

Both come from real runs with random actions. Usage: python scripts/measure_memory.py [GAME ...]
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np

from rbi.experience.replay_buffer import ReplayBuffer
from rbi.interfaces import BatchSpec, ReplayPlan
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.replay_files import ReplayFiles

STEPS = 20_000
OPTIONS = (
    f"--preset paper --device cpu --seed 0 --steps {STEPS} --n-actors 4 "
    "--set eval.episodes=1 --set eval.max_frames=4 --set eval.workers=0"
)


def size_of(folder: Path) -> int:
    size = 0
    with suppress(FileNotFoundError):  # Files come and go while we look.
        for path in folder.rglob("*"):
            with suppress(FileNotFoundError):
                size += path.stat().st_blocks * 512
    return size


def peak_store_bytes(game: str, run: RunDirectory, store: Path) -> int:
    """Train a run on `game`, and return the largest size that its store reached."""
    command = [sys.executable, "-m", "rbi", "train", "rbi", "memory", game, *OPTIONS.split()]
    command += ["--run-dir", str(run.path), "--store-dir", str(store)]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as training:
        while training.poll() is None:
            peak = max(peak, size_of(store))
            time.sleep(0.01)
    if training.returncode:
        sys.exit(f"The run on {game} failed.")
    return peak


def replay_bytes_per_step(run: RunDirectory) -> float:
    """Return the bytes per step that Python allocates for a buffer just filled by the run."""
    manifest = Checkpoints(run).newest_manifest()
    assert manifest is not None
    batch_spec = BatchSpec(batch=1, n_step=3, sampler="prioritised")
    plan = ReplayPlan(capacity=STEPS + 500)
    np.unique(0)  # Numpy imports a megabyte of modules on first use.
    tracemalloc.start()
    replay = ReplayBuffer(batch_spec, plan, 4, np.random.default_rng(0))
    for _, chunk in ReplayFiles(run, 0).load(manifest.replay, range(STEPS)):
        replay.add(chunk)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size / replay.ring.steps


def main() -> None:
    print("| Game | Replay, bytes a step | Store at its largest, MB |\n|---|---|---|")
    for game in sys.argv[1:] or ["pong", "qbert", "seaquest"]:
        with tempfile.TemporaryDirectory() as folder:
            run = RunDirectory(Path(folder) / "run")
            peak = peak_store_bytes(game, run, Path(folder) / "store")
            print(f"| {game} | {replay_bytes_per_step(run):.0f} | {peak / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main()
