"""Train with the quick presets, and print the score table of docs/results/small-tasks.md.

Usage: python scripts/measure_scores.py FOLDER [--game GAME ...] [--algorithm NAME ...]
If it is run again with the same folder, it reuses the runs that have finished.
"""

import argparse
import json
import multiprocessing
import shutil
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import rbi
from rbi.algorithms.registry import ACTOR_CRITICS, Q_LEARNERS
from rbi.runtime.system.resources import usable_cores


class Task(NamedTuple):
    """An environment's score threshold, and the algorithms that should reach it."""

    threshold: float
    steps: Mapping[str, int]
    """The step budget of each row. A row is an algorithm, with an optional note after a comma."""
    published: Mapping[str, str]
    stops_at_threshold: bool = True
    settings: Mapping[str, Mapping[str, Any]] = {}
    """Each row's overrides of its preset."""


SEEDS = (0, 1, 2)
EPISODES, LONGEST_EPISODE = 100, 5000
_ELSEWHERE = ("rbi", "ape", "drq", "spr", "btr")
"""The Q-learners that have studies of their own."""
_Q_STEPS = {name: 100_000 for name in Q_LEARNERS if name not in _ELSEWHERE}
RANDOM_GAIL = "gail, of random play"
NO_HINDSIGHT = "sac, without hindsight"
CONTROLS = (RANDOM_GAIL, NO_HINDSIGHT)
"""Rows that should miss the threshold. If they reached it, the rows above would prove nothing."""
REACH = "goal_task.py:Reach"
# The learning rate of studies/minatar.toml, with half its replay ratio.
_MINATAR = {
    "discount": 0.99,
    "replay_ratio": 2,
    "target_every": 25,
    "average_over": 100,
    "optimiser.lr": 3e-3,
    "actors.num_envs": 64,
    "actors.chunk_steps": 8,
    "learner.precision": "auto",
    "learner.prefetch": False,
    "learner.publish_every": 8,
}
_GOALS = {"discount": 0.9, "n_step": 1, "entropy.temperature": 0.01}
# The published scores are from RL Baselines3 Zoo's benchmark.md, and for MinAtar they are read
# off the plot in its repository.
TASKS = {
    "CartPole-v1": Task(
        475,
        _Q_STEPS | {"a2c": 500_000, "a3c": 500_000, "reinforce": 500_000},
        {"dqn": "500 at 50k", "qr": "500 at 50k", "a2c": "500 at 500k"},
    ),
    "Acrobot-v1": Task(
        -100,
        _Q_STEPS | {"a2c": 500_000},
        {"dqn": "-77 at 100k", "qr": "-69 at 100k", "a2c": "-83 at 500k"},
    ),
    "Acrobot-v1, imitated": Task(-110, dict.fromkeys(("gail", RANDOM_GAIL), 200_000), {}),
    "minatar/breakout": Task(
        9,
        dict.fromkeys(("rainbow", "iqn_lstm"), 1_000_000),
        dict.fromkeys(("rainbow", "iqn_lstm"), "DQN: 9 at 1M"),
        stops_at_threshold=False,
        settings={"rainbow": _MINATAR | {"batch": 128}, "iqn_lstm": _MINATAR | {"batch": 32}},
    ),
    "Pendulum-v1": Task(
        -200,
        dict.fromkeys(ACTOR_CRITICS, 20_000),
        {"ddpg": "-152 at 20k", "td3": "-152 at 20k", "sac": "-157 at 20k", "tqc": "-151 at 20k"},
    ),
    "LunarLanderContinuous-v3": Task(
        200,
        dict.fromkeys(("td3", "sac", "tqc"), 200_000),
        {"td3": "207 at 300k, on v2", "sac": "260 at 500k, on v2", "tqc": "278 at 500k, on v2"},
    ),
    "HopperBulletEnv-v0": Task(1500, {"tqc": 300_000}, {"tqc": "2,662 at 1M"}),
    REACH: Task(
        0.9,
        {"sac, with hindsight": 30_000, NO_HINDSIGHT: 30_000},
        {},
        settings={"sac, with hindsight": _GOALS | {"replay.hindsight": 0.8}, NO_HINDSIGHT: _GOALS},
    ),
}


def train(game: str, algorithm: str, config: Mapping[str, Any], threshold: float, run: Path) -> Any:
    """Train until an evaluation reaches the threshold or the steps run out, and return the last."""
    evaluations: list[rbi.Evaluation] = []

    def is_solved(evaluation: rbi.Evaluation) -> bool:
        evaluations.append(evaluation)
        return evaluation.score >= threshold

    shutil.rmtree(run, ignore_errors=True)
    config = {"eval.episodes": EPISODES, "eval.every": config["steps"] // 10, **config}
    config |= {"eval.workers": 0, "eval.at_start": False, "eval.max_frames": LONGEST_EPISODE}
    config |= {"learner.device": "cpu", "checkpoint.replay": False}
    # A serial run is repeatable, but the point of a3c is its asynchronous actors.
    serial = algorithm != "a3c"
    config["actors.count"] = 1 if serial else 2
    rbi.train(
        algorithm, game, config, is_solved, preset="quick", run_dir=run, serial=serial, quiet=True
    )
    return evaluations[-1]


def demonstrations(game: str, seed: int, is_random: bool, folder: Path) -> Path:
    """Record 20 episodes of a `ppo` agent, trained or (`is_random`) not, and return the path."""
    steps = 10 if is_random else 200_000
    source, data = folder / "source", folder / "data"
    config = {"optimiser.lr": 1e-3, "gae_lambda": 0.95, "entropy_weight": 0.0}
    config |= {"seed": seed, "steps": steps, "eval.every": steps, "eval.episodes": 1}
    train(game, "ppo", config, float("inf"), source)
    shutil.rmtree(data, ignore_errors=True)
    record = ["record", str(source), "--episodes=20", f"--seed={seed}", f"--out={data}"]
    subprocess.run([sys.executable, "-m", "rbi", *record], stdout=sys.stderr, check=True)
    return data


def measure(name: str, row: str, seed: int, root: Path) -> str:
    """Train one seed of a row, unless its result is saved, and return its cell of the table."""
    task, game, algorithm = TASKS[name], name.partition(",")[0], row.partition(",")[0]
    folder = root / game.replace("/", "-") / f"{row} {seed}"
    if not (report := folder / "score.json").exists():
        config: dict[str, Any] = {
            "seed": seed,
            "steps": task.steps[row],
            **task.settings.get(row, {}),
        }
        if algorithm == "gail":
            config["data.path"] = str(demonstrations(game, seed, row == RANDOM_GAIL, folder))
        stop_at = task.threshold if task.stops_at_threshold else float("inf")
        game = str(Path(__file__).parent / game) if game == REACH else game
        last = train(game, algorithm, config, stop_at, folder / "run")
        report.write_text(json.dumps([last.score, last.step]))
    score, step = json.loads(report.read_text())
    cell = f"{score:,.{1 if abs(task.threshold) > 1 else 2}f} at {step // 1000:,}k"
    return cell if score >= task.threshold or row in CONTROLS else f"**{cell}, missed**"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="For the runs.")
    parser.add_argument("--game", nargs="+", choices=[name for name in TASKS if "," not in name])
    names = sorted({row.partition(",")[0] for task in TASKS.values() for row in task.steps})
    parser.add_argument("--algorithm", nargs="+", choices=names)
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="Runs at a time.")
    arguments = parser.parse_args()
    rows = [
        (name, row)
        for name, task in TASKS.items()
        for row in task.steps
        if not arguments.game or name.partition(",")[0] in arguments.game
        if not arguments.algorithm or row.partition(",")[0] in arguments.algorithm
    ]
    print(
        "| Game | Mark | Algorithm | " + " | ".join(f"Seed {s}" for s in SEEDS) + " | Published |"
    )
    print("|---" * (4 + len(SEEDS)) + "|")
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        folder = arguments.folder.resolve()
        results = [[pool.submit(measure, *key, seed, folder) for seed in SEEDS] for key in rows]
        for (name, row), futures in zip(rows, results, strict=True):
            task, (algorithm, *note) = TASKS[name], row.partition(",")
            cells = [name, str(task.threshold), f"`{algorithm}`{''.join(note)}"]
            cells += [*(future.result() for future in futures), task.published.get(row, "")]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
