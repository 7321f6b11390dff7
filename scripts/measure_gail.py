"""Print the final scores of `gail` on Acrobot, from a trained and from an untrained `ppo` agent.

Usage: python scripts/measure_gail.py [--seed N]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import rbi

STEPS = 200_000


def train(algorithm: str, steps: int, config: dict[str, Any], run: Path) -> float:
    """Train on Acrobot, and return the mean of 100 episodes at the end."""
    config = config | {"steps": steps, "eval.every": steps, "eval.at_start": False}
    config |= {"eval.episodes": 100, "eval.workers": 0, "learner.device": "cpu"}
    how: dict[str, Any] = {"preset": "quick", "run_dir": run, "serial": True, "quiet": True}
    episodes = rbi.train(algorithm, "Acrobot-v1", config, **how).evaluations()
    return float(episodes.query("step == step.max()")["score"].mean())


def imitate(teacher_steps: int, seed: int, folder: Path) -> tuple[float, float]:
    """Return the scores of a `ppo` agent, and of `gail` from 20 episodes of that agent."""
    teacher, data = folder / "teacher", folder / "data"
    score = train("ppo", teacher_steps, {"seed": seed}, teacher)
    record = ["record", str(teacher), "--episodes=20", f"--seed={seed}", f"--out={data}"]
    subprocess.run([sys.executable, "-m", "rbi", *record], stdout=sys.stderr, check=True)
    return score, train("gail", STEPS, {"seed": seed, "data.path": str(data)}, folder / "gail")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    for teacher_steps in (STEPS, 10):
        with tempfile.TemporaryDirectory() as folder:
            teacher, gail = imitate(teacher_steps, seed, Path(folder))
        print(f"ppo after {teacher_steps:,} steps: {teacher:.1f}; gail: {gail:.1f}", flush=True)


if __name__ == "__main__":
    main()
