"""Compare behavioural cloning with each improvement step, on data of mixed skill.

This prints the table of offline results in docs/results/safety.md.

Usage: python scripts/offline_study.py FOLDER [GAME ...]
If it is run again with the same folder, it continues where it was interrupted.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from rbi.runs.data_sets import DataSet
from rbi.runtime.system.resources import usable_cores


class Task(NamedTuple):
    """The sizes of the study on one environment."""

    source_steps: int
    """The length of the `ape` run whose ten snapshots record the data set."""
    sizes: tuple[int, int]
    """The small and the large data set's numbers of episodes."""
    fit_steps: int
    eval_episodes: int
    eval_frames: int
    source_options: tuple[str, ...] = ()


TASKS = {
    "minatar/breakout": Task(200_000, (200, 2000), 500_000, 1000, 5000),
    # Without sticky actions, an agent could memorise one path through an Atari game.
    "qbert": Task(200_000, (30, 300), 500_000, 64, 18_000, ("--set=env.sticky_actions=0.25",)),
}
SEEDS = (0, 1, 2)
MODES = ("behavioural", "rerouted", "tv", "ppo", "kl", "greedy")


def run_rbi(*arguments: object) -> None:
    """Run an rbi command, and exit if it fails."""
    words = [sys.executable, "-m", "rbi", *map(str, arguments)]
    if code := subprocess.run(words, stdout=sys.stderr, check=False).returncode:
        sys.exit(code)


def mixed_data(game: str, folder: Path) -> Path:
    """Train the source run and record its snapshots, if not yet done. Return the data's path."""
    task, source, data = TASKS[game], folder / "source", folder / "data"
    if not data.exists():
        run_rbi(
            *("train", "ape", "source", game, f"--run-dir={source}", "--preset=quick", "--seed=0"),
            *(f"--steps={task.source_steps}", f"--set=eval.every={task.source_steps // 10}"),
            *("--set=eval.episodes=2", *task.source_options),
        )
        shutil.rmtree(partial := folder / "partial", ignore_errors=True)
        episodes = f"--episodes={max(task.sizes)}"
        run_rbi("record", source, "--checkpoint=all", episodes, f"--out={partial}")
        partial.rename(data)
    return data


def scores(game: str, data: Path, size: int, seed: int) -> dict[str, float]:
    """Train offline on `size` episodes, and return each mode's mean score.

    The seed chooses the episodes, the initial weights and the evaluation episodes.
    """
    task, run = TASKS[game], data.with_name(f"episodes-{size}-seed-{seed}")
    if not (report := run / "eval.json").exists():
        run_rbi(
            *("offline", "study", data, f"--run-dir={run}", "--preset=quick", f"--seed={seed}"),
            *(f"--steps={task.fit_steps}", f"--set=data.episodes={size}"),
            *(f"--set=eval.every={task.fit_steps}", "--set=eval.episodes=1"),
            *("--set=learner.threads=1", "--set=eval.workers=0"),
            f"--set=eval.max_frames={task.eval_frames}",
        )
        episodes = f"--episodes={task.eval_episodes}"
        run_rbi("eval", run, "--improvement=all", episodes, "--n-envs=64", f"--seed={seed}")
    return {mode: one["mean"] for mode, one in json.loads(report.read_text())["modes"].items()}


def table_row(game: str, data: Path, size: int, seed_scores: Sequence[Mapping[str, float]]) -> str:
    """Format cloning's score, then each step's gain over it: the mean and range over seeds."""
    data_score = statistics.mean(episode.score for episode in DataSet(data).contents.episodes)
    digits = 0 if data_score >= 100 else 2
    cloned = statistics.mean(one[MODES[0]] for one in seed_scores)
    cells = [game, f"{size:,}", f"{data_score:,.{digits}f}", f"{cloned:,.{digits}f}"]
    for mode in MODES[1:]:
        gains = [one[mode] - one[MODES[0]] for one in seed_scores]
        figures = (f"{pick(gains):+,.{digits}f}" for pick in (statistics.mean, min, max))
        cells.append("{} ({} to {})".format(*figures))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="For the runs and the data sets.")
    parser.add_argument("games", nargs="*", help=f"Of {', '.join(TASKS)}; by default both.")
    arguments = parser.parse_args()
    if unknown := set(arguments.games) - set(TASKS):
        parser.error(f"The study has no game {min(unknown)!r}. Choose from {', '.join(TASKS)}.")
    print("| Game | Episodes | Data | Cloning | `reroute` | `tv` | `ppo` | `kl` | `greedy` |")
    print("|---" * 9 + "|", flush=True)
    for game in arguments.games or TASKS:
        data = mixed_data(game, arguments.folder.resolve() / game.replace("/", "-"))
        with ThreadPoolExecutor(usable_cores()) as pool:
            fits = {
                size: [pool.submit(scores, game, data, size, seed) for seed in SEEDS]
                for size in TASKS[game].sizes
            }
            for size, futures in fits.items():
                print(table_row(game, data, size, [one.result() for one in futures]), flush=True)


if __name__ == "__main__":
    main()
