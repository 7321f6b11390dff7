"""Watch a long Pong run for leaks, and time the learner on a small and a large replay buffer.

Usage: python scripts/measure_growth.py [--minutes 30] [--out growth.png]
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from matplotlib.figure import Figure

import rbi
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.replay_files import ReplayFiles
from rbi.runtime.launch.saved_agent import stored_config
from rbi.runtime.launch.setup import set_up
from rbi.runtime.learner.learner import Learner
from rbi.runtime.system import devices

LARGE, SMALL = 1_000_000, 100_000
OPTIONS = (
    f"--preset quick --device cpu --seed 0 --steps 1e9 --set replay.capacity={LARGE} "
    "--set replay_ratio=0.5 --set eval.every=250000 --set eval.episodes=1 --set eval.workers=1"
)
"""The replay ratio is low, so that the replay buffer fills in minutes."""
SAMPLE_SECONDS = 5
ROUNDS, UPDATES = 30, 50


def megabytes_in(*folders: Path) -> float:
    size = 0
    for path in itertools.chain(*(folder.rglob("*") for folder in folders)):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size / 1e6


def sample_resources(run: RunDirectory, minutes: float) -> pd.DataFrame:
    """Train for `minutes`, and return the memory, open files and disk usage over time."""
    command = [sys.executable, "-m", "rbi", "train", "ape", "growth", "pong", *OPTIONS.split()]
    command += [f"--run-dir={run.path}", f"--max-minutes={minutes}"]
    rows, started = [], time.monotonic()
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as learner:
        time.sleep(4 * SAMPLE_SECONDS)
        while learner.poll() is None and (now := (time.monotonic() - started) / 60) < minutes:
            workers = learner.children()
            rows.append(
                {
                    "minutes": now,
                    "Learner's memory, MB": learner.memory_info().rss / 1e6,
                    "Workers' memory, MB": sum(process.memory_info().rss for process in workers)
                    / 1e6,
                    "Open files": sum(process.num_fds() for process in (learner, *workers)),
                    "Disk without logs, MB": megabytes_in(
                        run.checkpoints, run.snapshots, run.replay
                    ),
                    "Store, MB": megabytes_in(Path(run.record().latest.store)),
                }
            )
            time.sleep(SAMPLE_SECONDS)
    if learner.returncode:
        sys.exit("The run failed.")
    return pd.DataFrame(rows).set_index("minutes")


def speed_ratios(run: RunDirectory) -> list[float]:
    """Return, for each round, the update speed with the large buffer over that with the small."""
    checkpoint = Checkpoints(run).recover()
    assert checkpoint is not None
    learners = {}
    for capacity in (SMALL, LARGE):
        setup = set_up(overridden(stored_config(run), [Override("replay.capacity", capacity, "")]))
        learner = learners[capacity] = Learner(setup.config, setup.algorithm, setup.hardware)
        wanted = set(checkpoint.state.values["chunks"])
        chunks = ReplayFiles(run, 0).load(checkpoint.manifest.replay, wanted)
        learner.restore(checkpoint.state, chunks)
    devices.keep_freed_memory()
    ratios = []
    with devices.torch_threads(1):
        for number in range(ROUNDS):
            seconds = {}
            for capacity in (SMALL, LARGE)[:: 1 if number % 2 else -1]:
                started = time.perf_counter()
                for _ in range(UPDATES):
                    learners[capacity].step()
                seconds[capacity] = time.perf_counter() - started
            ratios.append(seconds[SMALL] / seconds[LARGE])
    return ratios


def plot_samples(samples: pd.DataFrame, full_at: float, out: Path) -> None:
    """Plot each resource over time, marking the minute at which the replay buffer was full."""
    figure = Figure(figsize=(2.6 * len(samples.columns), 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(samples.columns)), samples, strict=True):
        axes.plot(samples[name], linewidth=1)
        axes.axvline(full_at, color="grey", linestyle=":")
        axes.set(title=name, xlabel="Minutes", ylim=(0, 1.15 * samples[name].max()))
    figure.savefig(out, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--out", type=Path, default=Path("growth.png"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = RunDirectory(Path(folder))
        samples = sample_resources(run, arguments.minutes)
        metrics = rbi.Run(run.path).metrics()
        if metrics["step"].max() < LARGE:
            sys.exit("Replay did not fill up. Give more --minutes.")
        full_at = metrics["seconds"][metrics["step"] >= LARGE].min() / 60
        plot_samples(samples, full_at, arguments.out)
        print(
            f"Replay was full after {full_at:.1f} minutes; {metrics['step'].max():,} steps in all."
        )
        # Disk usage levels off two checkpoints after the replay buffer is full.
        settled = samples[samples.index > full_at + 2 * stored_config(run).run.checkpoint.minutes]
        third = len(settled) // 3
        print("| Median | First third | Last third | Change |\n|---|---|---|---|")
        for name, values in settled.items():
            first, last = values.iloc[:third].median(), values.iloc[-third:].median()
            print(f"| {name} | {first:,.1f} | {last:,.1f} | {last / first - 1:+.1%} |", flush=True)
        low, middle, high = statistics.quantiles(speed_ratios(run))
    print(
        f"Speed at {LARGE:,} steps over {SMALL:,}: {middle:.3f} (quartiles {low:.3f}, {high:.3f})"
    )


if __name__ == "__main__":
    main()
