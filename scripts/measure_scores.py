"""Train with the quick presets on small tasks, and print the rows of docs/results.md.

Usage: python scripts/measure_scores.py [GAME [ALGORITHM ...]]
"""

import sys
import time

import rbi
from rbi.algorithms.registry import NAMES

SEEDS = (0, 1, 2)
TASKS = {  # The score that counts as solved, the steps to train, and the algorithms.
    "CartPole-v1": (475, 100_000, NAMES),
    "Pendulum-v1": (-200, 200_000, ("ppo",)),
    "LunarLander-v3": (200, 1_000_000, ("ppo",)),
}


def measure(game: str, algorithm: str, seed: int) -> tuple[str, str, float]:
    """The final score, the step of the first evaluation that was good enough, and the seconds."""
    solved, steps, _ = TASKS[game]
    seen: list[rbi.Evaluation] = []
    started = time.monotonic()
    rbi.train(
        algorithm,
        game,
        on_eval=seen.append,
        identifier="scores",
        preset="quick",
        steps=steps,
        seed=seed,
        quiet=True,
    )
    first = next((f"{one.step // 1000}k" for one in seen if one.score >= solved), "never")
    return f"{seen[-1].score:.0f}", first, time.monotonic() - started


def main() -> None:
    print("| Game | Algorithm | Steps | Solved at | Final scores | First solved | Seconds a run |")
    print("|---" * 7 + "|")
    for game in sys.argv[1:2] or TASKS:
        solved, steps, algorithms = TASKS[game]
        for algorithm in sys.argv[2:] or algorithms:
            finals, firsts, seconds = zip(
                *(measure(game, algorithm, s) for s in SEEDS), strict=True
            )
            cells = [game, f"`{algorithm}`", f"{steps // 1000}k", solved, ", ".join(finals)]
            cells += [", ".join(firsts), f"{sum(seconds) / len(seconds):.0f}"]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
