"""Kill commands, their workers and their nodes at random, go on each time, and check what is left.

Usage: python scripts/soak.py [KIND ...] [--kills 1000] [--seed 0] [--keep DIR]
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import rbi
from soaking.checks import FAULTS
from soaking.jobs import Job

STEPS = {"rbi": 30_000, "ape": 30_000, "r2d2": 20_000, "ppo": 60_000, "sac": 4000}
"""The algorithms, of all three families, and the length of each one's runs."""
KINDS = (*STEPS, "sweep", "record")
SETTINGS = {"checkpoint.minutes": 0.005, "eval.workers": 1, "eval.episodes": 2}
MAX_SECONDS_BETWEEN_KILLS = 9.0
OTHER_NODE_EVERY = 5


def commands(kind: str, seed: int, folder: Path) -> dict[str, list[str]]:
    """Return a job's commands, by name. Runs with an odd seed have a separate `rbi actors`."""
    folder.mkdir(parents=True)
    if kind == "record":
        agent = rbi.train("ppo", "CartPole-v1", steps=1, run_dir=folder / "agent", quiet=True)
        return {kind: [kind, str(agent.path), "--episodes=10000", f"--out={folder}/shared/data"]}
    if kind == "sweep":
        lines = ['preset = "quick"', 'games = "CartPole-v1"', 'algorithms = "ape"', "[settings]"]
        lines += [f"{key} = {value}" for key, value in (SETTINGS | {"steps": 30_000}).items()]
        (folder / "study.toml").write_text("\n".join(lines))
        return {kind: [kind, "study.toml", "--gpus=0"]}
    game = "Pendulum-v1" if kind == "sac" else "CartPole-v1"
    names = [kind, "soak", game, f"--run-dir={folder}/shared/results/run"]
    options = [*names, "--preset=quick", "--device=cpu", f"--seed={seed}", f"--steps={STEPS[kind]}"]
    options += [f"--set={key}={value}" for key, value in SETTINGS.items()]
    if seed % 2:
        return {"learner": ["learner", *options], "actors": ["actors", *names]}
    return {"train": ["train", *options]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"Any of {', '.join(KINDS)}; default: all.")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="Leave the runs and their output in this folder.")
    arguments = parser.parse_args()
    if unknown := set(kinds := arguments.kinds or KINDS) - set(KINDS):
        parser.error(f"There is no kind {min(unknown)!r}. Choose from {', '.join(KINDS)}.")
    rng, counts, done, seed = random.Random(arguments.seed), Counter[str](), 0, arguments.seed
    print("| Job | Commands | Kills | Steps or episodes |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for number, kind in enumerate(kinds, start=1):
            while done < (due := arguments.kills * number // len(kinds)):
                folder = (arguments.keep or Path(scratch)).resolve() / f"{kind}-{seed}"
                job = Job(named := commands(kind, seed, folder), folder, rng, counts)
                while done + job.kills < due:
                    job.let_start()
                    if not job.poll(rng.uniform(0.1, MAX_SECONDS_BETWEEN_KILLS)):
                        break
                    is_node = (done + job.kills + 1) % OTHER_NODE_EVERY == 0
                    job.lose_node() if is_node else job.kill_one()
                job.finish()
                print(f"| {folder.name} | {', '.join(named)} | {job.kills} | {job.saved:,} |")
                seed, done = seed + 1, done + job.kills
    print(f"\n{done} kills.")
    for name in sorted({*counts, *FAULTS}):
        print(f"{name}: {counts[name]}")
    sys.exit(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
