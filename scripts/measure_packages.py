"""Train briefly on an environment of each of several packages, beside random play.

Usage: python scripts/measure_packages.py FOLDER [PACKAGE ...]
It prints the table of docs/results/packages.md, and reuses the runs in FOLDER that have finished.
Install the packages first: minigrid popgym gymnasium[box2d] highway-env shimmy[dm-control] myosuite
"""

import argparse
import statistics
from pathlib import Path
from typing import NamedTuple

import rbi


class Row(NamedTuple):
    game: str
    algorithm: str
    steps: int


ROWS = {
    "MiniGrid": Row("minigrid:MiniGrid-DoorKey-5x5-v0", "ppo", 100_000),
    "POPGym": Row("popgym:popgym-PositionOnlyCartPoleEasy-v0", "r2d2", 40_000),
    "Shimmy": Row("shimmy:dm_control/cartpole-balance-v0", "sac", 20_000),
    "MyoSuite": Row("myosuite:myoElbowPose1D6MRandom-v0", "sac", 20_000),
    "highway-env": Row("highway_env:highway-fast-v0", "ape", 6_000),
    "CarRacing": Row("CarRacing-v3", "ppo", 16_000),
}
_EPISODES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="*", help=f"Any of {', '.join(ROWS)}; default: all.")
    arguments = parser.parse_args()
    print("| Package | Command | Random play | Trained |\n|---|---|--:|--:|")
    for name in arguments.packages or ROWS:
        game, algorithm, steps = ROWS[name]
        run = rbi.train(
            algorithm,
            game,
            {"eval.every": steps, "eval.episodes": _EPISODES, "eval.at_start": False},
            preset="quick",
            steps=steps,
            seed=0,
            serial=True,
            run_dir=arguments.folder / name,
            quiet=True,
        )
        random = statistics.mean(rbi.check_env(game, episodes=_EPISODES).scores)
        command = f"`rbi train {algorithm} demo {game} --preset quick --steps {steps}`"
        print(f"| {name} | {command} | {random:.3g} | {run.score:.3g} |", flush=True)


if __name__ == "__main__":
    main()
