"""Train with the quick presets until small tasks are solved; print the rows of docs/results.md.

Usage: python scripts/measure_scores.py [GAME [ALGORITHM ...]]
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import rbi
from rbi.algorithms.registry import NAMES


class Task(NamedTuple):
    solved_at: float
    steps: int
    algorithms: Sequence[str]


SEEDS = (0, 1, 2)
TASKS = {
    "CartPole-v1": Task(475, 100_000, NAMES),
    "Pendulum-v1": Task(-200, 200_000, ["ppo"]),
    "LunarLander-v3": Task(200, 1_000_000, ["ppo"]),
}


def measure(game: str, algorithm: str, seed: int) -> str:
    """The first evaluation of 100 episodes that solves the task, or else the last."""
    task = TASKS[game]
    seen: list[rbi.Evaluation] = []

    def is_solved(evaluation: rbi.Evaluation) -> bool:
        seen.append(evaluation)
        return evaluation.score >= task.solved_at

    config = {"eval.episodes": 100, "eval.every": task.steps // 10, "eval.players": 0}
    config |= {"seed": seed, "steps": task.steps}
    rbi.train(algorithm, game, config, is_solved, identifier="scores", preset="quick", quiet=True)
    miss = "" if seen[-1].score >= task.solved_at else " (missed)"
    return f"{seen[-1].score:.0f} at {seen[-1].step // 1000}k{miss}"


def main() -> None:
    print("| Game | Solved at | Algorithm | " + " | ".join(f"Seed {seed}" for seed in SEEDS) + " |")
    print("|---" * (3 + len(SEEDS)) + "|")
    for game in sys.argv[1:2] or TASKS:
        for algorithm in sys.argv[2:] or TASKS[game].algorithms:
            cells = " | ".join(measure(game, algorithm, seed) for seed in SEEDS)
            print(f"| {game} | {TASKS[game].solved_at} | `{algorithm}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
