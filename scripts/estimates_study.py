"""Put the estimates of `rbi estimate` beside the scores that the same policies get when they play.

Usage: python scripts/estimates_study.py GAME FOLDER [--agent-steps N] [--episodes N]

A partly trained `ppo` records the episodes. Half of them are held out, to be judged on.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import rbi
from rbi.runs.data_sets import DataSet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--agent-steps", type=int, default=2000)
    parser.add_argument("--episodes", type=int, default=4000)
    parser.add_argument("--fit-steps", type=int, default=300_000)
    parser.add_argument("--played", type=int, default=300, help="The episodes of each policy.")
    given = parser.parse_args()
    agent, data, fitted = (given.folder / name for name in ("agent", "data", "offline"))

    def command(*words: object) -> None:
        subprocess.run([sys.executable, "-m", "rbi", *map(str, words)], check=True)

    common = ["--preset=quick", "--seed=0", "--serial", "--set=eval.episodes=1"]
    limits = ["--set=env.max_frames=500", "--set=eval.max_frames=500"]
    trained = [f"--steps={given.agent_steps}", f"--run-dir={agent}", *limits]
    command("train", "ppo", "agent", given.game, *common, *trained)
    if not data.exists():
        command("record", agent, f"--episodes={given.episodes}", f"--out={data}")
    fit = [f"--steps={given.fit_steps}", f"--run-dir={fitted}", "--set=data.validation=0.5"]
    command("offline", "fit", data, *common, *fit, *limits)
    report = rbi.estimate(fitted)
    steps = [f"--improvement={step}" for step in report["improvements"]]
    command("eval", fitted, *steps, f"--episodes={given.played}", "--n-envs=100")

    modes, logged = json.loads((fitted / "eval.json").read_text())["modes"], report["logged_return"]
    length = np.mean([entry.length for entry in DataSet(data).contents.episodes])
    print(f"\nMean return {logged:.3g} in {report['episodes']} episodes of {length:.0f} steps.")
    for (step, one), played in zip(report["improvements"].items(), modes.values(), strict=False):
        gain = f"{played['mean'] - logged:+.3g} ± {played['std'] / given.played**0.5:.2g}"
        estimates = (one[name] for name in ("gain", "importance_sampling_gain", "fitted_q_gain"))
        cells = [step, gain, *(f"{value:+.3g}" for value in estimates)]
        cells += [
            f"{one['effective_sample_size']:.0f}",
            one["reason"] or f"{one['lower_bound']:+.3g}",
        ]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
