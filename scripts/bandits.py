"""Reproduce the RBI paper's two bandit experiments. Usage: python scripts/bandits.py [--out DIR]

Both have two Gaussian arms, with means -1 and 1.
"""

import argparse
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import rbi
from rbi.interfaces import Array
from rbi.runtime.system.devices import torch_threads

MEANS = np.array([-1.0, 1.0])
DEVIATIONS = ((1, 10), (10, 1))
ONE_STEP: dict[str, dict[str, Any]] = {
    "greedy": {"step": "greedy"},
    "reroute (0, 2)": {"c_min": 0, "c_max": 2},
    "reroute (0.25, 1.75)": {"c_min": 0.25, "c_max": 1.75},
    "reroute (0.5, 1.5)": {"c_min": 0.5, "c_max": 1.5},
}
ITERATED: dict[str, dict[str, Any]] = {
    "reroute (0.5, 1.5)": {"c_min": 0.5, "c_max": 1.5},
    "greedy": {"step": "greedy"},
    "ppo (0.5)": {"step": "ppo", "epsilon": 0.5},
    "tv (0.25)": {"step": "tv", "delta": 0.25},
    "kl (1)": {"step": "kl", "temperature": 1},
}
SAMPLES, RUNS, ITERATIONS = 40_000, 1000, 2**11
WARM_UP_PULLS, EPSILON, MIN_PROBABILITY = 10, 0.1, 1e-3


def regret_of_a_step(
    better: Array, deviations: Array, batch: int, step: dict[str, Any], rng: np.random.Generator
) -> Array:
    """Return the regret V(beta) - E[V(pi)] [K] of one improvement step from each of K policies.

    `better` [K] is each beta's probability of the better arm. An arm's Q is the mean of batch *
    beta pulls.
    """
    beta = np.stack([1 - better, better], axis=-1)
    q = MEANS + rng.normal(size=(SAMPLES, 1, 2)) * deviations / np.sqrt(batch * beta)
    return (beta - rbi.improve(beta, q, **step).mean(axis=0)) @ MEANS


def regret_of_greedy(better: float, deviations: Array, batch: int) -> float:
    """Return the regret of one greedy step, in closed form."""
    std_of_difference = np.sqrt((deviations**2 / (batch * np.array([1 - better, better]))).sum())
    return 2 * (better - NormalDist().cdf(2 / std_of_difference))


def better_arm_probability(
    deviations: Array, rate: float | None, step: dict[str, Any], rng: np.random.Generator
) -> Array:
    """Return pi(better arm) [ITERATIONS, RUNS], with an improvement step after each pull.

    `rate` is Q's learning rate. If it is None, Q is the mean of the arm's rewards.
    """
    runs, history = np.arange(RUNS), []
    pi, q, pulls = np.full((RUNS, 2), 0.5), np.zeros((RUNS, 2)), np.zeros((RUNS, 2))
    for iteration in range(-WARM_UP_PULLS, ITERATIONS):
        arm = (rng.random(RUNS) < (1 - EPSILON) * pi[:, 1] + EPSILON / 2).astype(int)
        pulls[runs, arm] += 1
        error = rng.normal(MEANS[arm], deviations[arm]) - q[runs, arm]
        q[runs, arm] += (rate or 1 / pulls[runs, arm]) * error
        if iteration >= 0:
            pi = rbi.improve(pi, q, **step).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            history.append(pi[:, 1])
    return np.array(history)


def one_step() -> Figure:
    """Plot and print the regret of a single step, against the behavioural policy."""
    figure, panels = _panels(
        "β(better arm)", "V(β) \N{MINUS SIGN} E[V(π)]: above 0, the step hurts"
    )
    better = np.arange(1, 50) / 50
    print("| Deviations | Pulls | Greedy at 0.5 | In closed form | Worst of: ", end="")
    print(" | ".join(ONE_STEP) + " |\n" + "|---" * (4 + len(ONE_STEP)) + "|")
    for axes, (pair, batch) in zip(panels, _with_deviations(10, 100), strict=True):
        deviations, rng = np.array(pair), np.random.default_rng(0)
        curves = [regret_of_a_step(better, deviations, batch, s, rng) for s in ONE_STEP.values()]
        for name, curve in zip(ONE_STEP, curves, strict=True):
            axes.plot(better, curve, label=name, color=_colour(name))
        exact = [regret_of_greedy(probability, deviations, batch) for probability in better[::4]]
        axes.plot(better[::4], exact, "k.", label="greedy, in closed form")
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set_title(f"Deviations {pair}, {batch} pulls")
        at_half = np.interp(0.5, better, curves[0]), regret_of_greedy(0.5, deviations, batch)
        cells = [f"{value:+.3f}" for value in (*at_half, *map(np.max, curves))]
        print(f"| {pair} | {batch} | {' | '.join(cells)} |")
    panels[0].legend(fontsize="small", loc="lower right")
    return figure


def iterated() -> Figure:
    """Plot and print how quickly repeated steps find the better arm."""
    figure, panels = _panels("Iteration", "π(better arm)")
    print(f"\n| Deviations | Q's rate | {' | '.join(ITERATED)} |")
    print("|---" * (2 + len(ITERATED)) + "|")
    for axes, (pair, rate) in zip(panels, _with_deviations(None, 0.01), strict=True):
        cells = []
        for name, step in ITERATED.items():
            probs = better_arm_probability(np.array(pair), rate, step, np.random.default_rng(0))
            style = ":" if step.get("step") == "ppo" else "-"  # With two arms it is greedy.
            curve = np.arange(ITERATIONS) + 1, probs.mean(axis=1)
            axes.semilogx(*curve, style, label=name, color=_colour(name))
            cells.append(f"{probs.mean():.3f} ± {probs.mean(axis=0).std() / RUNS**0.5:.3f}")
        axes.set_title(f"Deviations {pair}, rate {rate or '1/n'}")
        print(f"| {pair} | {rate or '1/n'} | {' | '.join(cells)} |")
    panels[-1].legend(fontsize="small")
    return figure


def _with_deviations(*values: Any) -> list[tuple[tuple[int, int], Any]]:
    return [(pair, value) for pair in DEVIATIONS for value in values]


def _colour(name: str) -> str:
    return f"C{list(ITERATED | ONE_STEP).index(name)}"


def _panels(x: str, y: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    panels = figure.subplots(1, 4, sharey=True, subplot_kw={"xlabel": x})
    panels[0].set_ylabel(y)
    return figure, panels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(), help="The folder for the pictures.")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    with torch_threads(1):
        one_step().savefig(out / "bandit-one-step.png", dpi=90)
        iterated().savefig(out / "bandit-iterated.png", dpi=90)


if __name__ == "__main__":
    main()
