"""Train a board game with default settings, and count the outcomes against a searching opponent.

Usage: python scripts/measure_self_play.py GAME ALGORITHM [--seed N] [--serial]

It adds a row for each side to results/board-games.csv.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import rbi
from result_rows import RESULTS, append, processor_label

_EPISODES = 2000


class Task(NamedTuple):
    """A game, a function of board_games.py that plays it, and the time limit of training."""

    game: str
    opponent: str
    minutes: float


TASKS = {
    "tic-tac-toe": Task("pettingzoo.classic.tictactoe_v3:env", "perfect_tic_tac_toe", 5),
    "connect-four": Task("pettingzoo.classic.connect_four_v3:env", "two_ply_connect_four", 30),
}


def measure(task: Task, algorithm: str, seed: int, serial: bool, path: Path) -> pd.DataFrame:
    """Return the wins, draws and losses of the final weights, with a row for each side."""
    how: dict[str, Any] = {"seed": seed, "serial": serial, "max_minutes": task.minutes}
    run = rbi.train(algorithm, task.game, preset="quick", run_dir=path, quiet=True, **how)
    opponent = f"{Path(__file__).with_name('board_games.py')}:{task.opponent}"
    command = ["eval", str(path), f"--opponent={opponent}", f"--episodes={_EPISODES}"]
    subprocess.run([sys.executable, "-m", "rbi", *command], stdout=sys.stderr, check=True)
    outcomes = pd.DataFrame(json.loads((path / "eval.json").read_text())["outcomes"]).T
    seconds = round(run.evaluations()["seconds"].max())
    return outcomes.reset_index(names="side").assign(steps=run.steps, seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=TASKS)
    parser.add_argument("algorithm")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--serial", action="store_true", help="Train in one process.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run")
        outcomes = measure(TASKS[given.game], given.algorithm, given.seed, given.serial, path)
    labels = vars(given) | {"processor": processor_label()}
    rows = pd.DataFrame(labels, outcomes.index).join(outcomes)
    append(rows, RESULTS / "board-games.csv")
    print(rows.to_string(index=False))


if __name__ == "__main__":
    main()
