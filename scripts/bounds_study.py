"""Measure on random tabular MDPs how often the lower bounds hold, and how safe each step is.

Usage: python scripts/bounds_study.py [--data-sets 500] [--out docs/pictures/safe-steps.png]

Each data set has an MDP of its own. A policy is fitted to one set of episodes, and judged on
another of the same size. Each half of those gets the exact Q of the other half's frequencies.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.lines import Line2D

import rbi
from rbi.analysis.figures.canvas import add_panel, new_figure
from rbi.interfaces import Array
from rbi.tools.estimation.bounds import judge
from rbi.tools.estimation.estimators import Episodes
from tabular_mdp import Mdp

STATES, ACTIONS = 20, 4
STEPS = ("reroute", "spibb", "soft_spibb", "bcq", "greedy")
SIZES = {"bootstrap": (50, 200, 1000), "bernstein": (50, 200, 1000, 5000)}
FITTED_SIZES = (10, 25, 50, 100, 200, 500, 1000, 2500)
RISK = 0.05


def task(rng: np.random.Generator) -> tuple[Mdp, Array]:
    """Return an MDP, and a behaviour policy that is anywhere from nearly random to nearly best."""
    mdp = Mdp.random(rng, STATES, ACTIONS)
    q = mdp.q(np.full((STATES, ACTIONS), 1 / ACTIONS))
    preferences = np.exp(rng.uniform(0, 30) * q + rng.normal(0, 0.5, q.shape))
    return mdp, 0.9 * preferences / preferences.sum(axis=1, keepdims=True) + 0.1 / ACTIONS


def improved(mdp: Mdp, beta: Array, size: int, rng: np.random.Generator) -> dict[str, Array]:
    """Take each step from the true beta, by the Q of a model that is fitted to `size` episodes."""
    model, counts = Mdp.fitted(mdp.play(beta, size, rng), STATES, ACTIONS)
    q = model.q(beta)
    return {one: rbi.improve(beta, q, one, c_min=0.5, c_max=1.5, counts=counts) for one in STEPS}


def verdicts(size: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Yield the bounds' verdicts on each step for one data set, alone and among all five."""
    mdp, beta = task(rng)
    policies, halves = (
        improved(mdp, beta, size, rng),
        [mdp.play(beta, size // 2, rng) for _ in "ab"],
    )
    models = [Mdp.fitted(half, STATES, ACTIONS)[0] for half in reversed(halves)]
    lengths, states, actions, rewards = map(np.concatenate, zip(*halves, strict=True))
    half = np.repeat([0, 1], [len(one.states) for one in halves])
    for step, pi in policies.items():
        q, gain = np.array([model.q(pi) for model in models]), mdp.value(pi) - mdp.value(beta)
        values = q[half, states, actions], (pi * q).sum(axis=-1)[half, states]
        logs = Episodes(lengths, rewards), (pi / beta)[states, actions], *values, 0 * rewards
        for bound, ends in (("bootstrap", None), ("bernstein", (0.0, 1.0))):
            for steps in (1, len(STEPS)) if size in SIZES[bound] else ():
                verdict = judge(*logs, RISK / steps, ends, rng)
                about = {"bound": bound, "steps": steps, "size": size, "step": step}
                yield about | vars(verdict) | {"true_gain": gain}


def coverage(count: int) -> pd.DataFrame:
    """Return the percentages of the docs' table, for one step at a time and for all together."""
    rows = pd.DataFrame(
        row | {"data_set": number}
        for size in SIZES["bernstein"]
        for number in range(count)
        for row in verdicts(size, np.random.default_rng([size, number]))
    )
    is_given, is_worse = rows["reason"].isna(), rows["true_gain"] < -1e-9
    rows["holds"] = (rows["lower_bound"] <= rows["true_gain"] + 1e-9).where(is_given).astype(float)
    rows["given"], rows["worse"] = is_given, is_worse
    rows["worse accepted"] = rows["accepted"].where(is_worse).astype(float)
    rows["better accepted"] = rows["accepted"].where(rows["true_gain"] > 1e-9).astype(float)
    shown = ["given", "holds", "worse", "worse accepted", "better accepted"]
    table = rows[rows["steps"] == 1].groupby(["bound", "size"])[shown].mean()
    together = rows[rows["steps"] > 1].groupby(["bound", "size", "data_set"])
    by_set = {
        "all five hold": together["holds"].min(),
        "any worse": together["worse accepted"].max(),
    }
    by_set["any better"] = together["better accepted"].max()
    filled = pd.DataFrame(by_set).fillna({"all five hold": 1, "any worse": 0, "any better": 0})
    return 100 * table.join(filled.groupby(["bound", "size"]).mean())


def draw_true_gains(count: int, out: Path) -> None:
    """Draw the mean and the worst 5% of each step's true gain against the size of the data."""
    gains = np.empty((count, len(FITTED_SIZES), len(STEPS)))
    for number in range(count):
        mdp, beta = task(rng := np.random.default_rng([0, number]))
        for column, size in enumerate(FITTED_SIZES):
            policies = improved(mdp, beta, size, rng).values()
            gains[number, column] = [mdp.value(pi) - mdp.value(beta) for pi in policies]
    worst = np.sort(gains, axis=0)[: max(count // 20, 1)]
    styles = {step: Line2D([], [], color=f"C{i}", linewidth=2) for i, step in enumerate(STEPS)}
    figure = new_figure(8.4, 3.2, styles, f"{count} random MDPs, whose returns are 0 or 1.")
    for index, (title, values) in enumerate({"Mean": gains, "Mean of the worst 5%": worst}.items()):
        axes = add_panel(figure, 1, 2, index)
        axes.semilogx(FITTED_SIZES, values.mean(axis=0), linewidth=1.8)
        axes.axhline(0, color="0.25", linewidth=1)
        axes.set(title=title, xlabel="Episodes in the data", ylabel="True gain" * (index == 0))
        print(
            f"\n{title}", pd.DataFrame(values.mean(axis=0), FITTED_SIZES, STEPS).round(3), sep="\n"
        )
    figure.savefig(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path("safe-steps.png"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(coverage(arguments.data_sets).round(1).to_string(), flush=True)
    draw_true_gains(arguments.data_sets, arguments.out)


if __name__ == "__main__":
    main()
