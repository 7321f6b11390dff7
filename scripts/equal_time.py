"""Train Stable-Baselines3 with its defaults, for as long as rbi's runs in the study `classic` took.

Usage: taskset -c 0 python scripts/equal_time.py [--seed N ...] [--game GAME ...] [--slower NAME]

Its DQN gets the longer time of `rbi` and `ape`, and its PPO that of `ppo`. Runs from another
processor are skipped, unless `--slower` names it: their times then favour Stable-Baselines3.
Each score is added to results/classic-sb3.csv.
"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.peers import Peers
from result_rows import RESULTS, append, processor_label

_COUNTERPART = {"rbi": "dqn", "ape": "dqn", "ppo": "ppo"}
_RUN = ["game", "algorithm", "seed"]


def budgets(ours: pd.DataFrame, theirs: pd.DataFrame, processors: list[str]) -> pd.DataFrame:
    """Return the seconds of each run that `ours` calls for, and that `theirs` does not have yet."""
    ours = ours[ours["processor"].isin(processors)].replace({"algorithm": _COUNTERPART})
    seconds = ours.groupby(_RUN)["seconds"].max()
    return seconds.drop(theirs.set_index(_RUN).index, errors="ignore").reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+")
    parser.add_argument("--game", nargs="+")
    parser.add_argument("--slower", nargs="+", default=[], help="Processors in classic.csv.")
    parser.add_argument("--peers", type=Path, default=RESULTS.parents[1] / ".venv-peers")
    arguments = parser.parse_args()
    file, name = RESULTS / "classic-sb3.csv", processor_label()
    theirs = pd.read_csv(file) if file.exists() else pd.DataFrame(columns=_RUN)
    wanted = budgets(pd.read_csv(RESULTS / "classic.csv"), theirs, [name, *arguments.slower])
    for column in ("seed", "game"):
        wanted = wanted[wanted[column].isin(getattr(arguments, column) or wanted[column])]
    if wanted.empty:
        print(f"No run of the study on this processor ({name}) lacks its counterpart.")
    for run in wanted.to_dict("records"):
        score, step = Peers(arguments.peers).call("default_score", **run)
        row = run | {"processor": name, "step": step, "score": round(score, 4)}
        append(pd.DataFrame([row]), file)
        print(row, flush=True)


if __name__ == "__main__":
    main()
