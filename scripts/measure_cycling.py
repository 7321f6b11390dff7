"""Measure whether self-play cycles, on one round of rock-paper-scissors.

Usage: python scripts/measure_cycling.py [--out PICTURE]

It trains each run that results/cycling.csv lacks, and then draws and sums up that file.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import rbi
from rbi.interfaces import Array
from result_rows import RESULTS, append

ACTIONS = ["rock", "paper", "scissors"]
"""Each beats the one before it."""
_ALGORITHMS, _SEEDS = ("rbi", "ape", "ppo"), range(3)
_NO_MOVE_YET = 3
_SETTINGS = {
    "steps": 100_000,
    "env.kwargs.max_cycles": 1,
    # The game ends with a truncation, after which a value would be bootstrapped.
    "discount": 0.0,
    "eval": {"every": 2000, "episodes": 2},
    # The pool keeps every snapshot, so that forgetting one is not what causes a cycle.
    "self_play.pool": 50,
}


class Probabilities(rbi.Callback):
    """Records the policy at each evaluation."""

    def __init__(self) -> None:
        self.rows: list[list[float]] = []

    def on_evaluation(self, training: rbi.Training, evaluation: rbi.Evaluation) -> None:
        probabilities = training.policy().predict(_NO_MOVE_YET).probabilities
        self.rows.append([training.steps, *np.asarray(probabilities, float).round(4)])


def train(algorithm: str, seed: int) -> pd.DataFrame:
    """Return the probability of each action, with a row for each evaluation."""
    game, callback = "pettingzoo.classic.rps_v2:parallel_env", Probabilities()
    with tempfile.TemporaryDirectory() as folder:
        rbi.train(
            algorithm,
            game,
            _SETTINGS,
            callbacks=[callback],
            preset="quick",
            seed=seed,
            serial=True,
            base_dir=folder,
            quiet=True,
        )
    rows = pd.DataFrame(callback.rows, columns=["step", *ACTIONS])
    return pd.DataFrame({"algorithm": algorithm, "seed": seed}, rows.index).join(rows)


def exploitability(probabilities: Array) -> Array:
    """Return the mean reward [...] of the best reply to each policy [..., 3]."""
    wins, losses = np.roll(probabilities, 1, axis=-1), np.roll(probabilities, -1, axis=-1)
    return np.asarray((wins - losses).max(axis=-1))


def summarise(run: pd.DataFrame) -> pd.Series:
    """Return a run's mean exploitability in its second half, and how its likeliest action moved."""
    probabilities = run[ACTIONS].to_numpy()
    moves = np.diff(probabilities.argmax(axis=-1)) % len(ACTIONS)
    return pd.Series(
        {
            "exploitability": exploitability(probabilities[len(run) // 2 :]).mean(),
            "to the winner": (moves == 1).sum(),
            "to the loser": (moves == 2).sum(),
        }
    )


def draw(rows: pd.DataFrame) -> Figure:
    """Plot the probabilities, with a panel for each run."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    panels = figure.subplots(len(_ALGORITHMS), len(_SEEDS), sharex=True, sharey=True)
    runs = dict(iter(rows.groupby(["algorithm", "seed"])))
    for axes, key in zip(panels.flat, itertools.product(_ALGORITHMS, _SEEDS), strict=True):
        run = runs[key]
        axes.stackplot(run["step"] / 1000, run[ACTIONS].T, labels=ACTIONS)
        axes.set_title("{}, seed {}".format(*key))
        axes.margins(0)
    figure.supxlabel("Thousands of steps")
    figure.supylabel("Probability")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("cycling.png"))
    out, file = parser.parse_args().out, RESULTS / "cycling.csv"
    done = pd.read_csv(file).groupby(["algorithm", "seed"]).groups if file.exists() else {}
    for seed, algorithm in itertools.product(_SEEDS, _ALGORITHMS):
        if (algorithm, seed) not in done:
            append(train(algorithm, seed), file)
    rows = pd.read_csv(file)
    print(rows.groupby(["algorithm", "seed"]).apply(summarise).round(2).to_string())
    draw(rows).savefig(out, dpi=90)


if __name__ == "__main__":
    main()
