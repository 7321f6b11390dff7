"""Kill actors, learners and launchers at random, resume each time, and check what is left.

Usage: python scripts/soak.py [--kills 200] [--seed 0] [--keep DIR]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import rbi
from rbi.errors import RbiError
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Manifest
from rbi.runs.packing import read_packed
from rbi.runs.replay_files import ReplayFiles

GAME = "CartPole-v1"
ALGORITHMS = ("rbi", "ape", "ppo", "r2d2", "rbi_rnn")
"""One algorithm for each kind of experience and of network."""
OPTIONS = "--preset quick --device cpu --set checkpoint.minutes=0.005 --set eval.workers=1"
MAX_SECONDS_BETWEEN_KILLS = 7.0
MID_SAVE_FRACTION = 0.5
"""The fraction of the learner's kills that are timed to land in the middle of a save."""
ORPHAN_SECONDS = 10.0
FAULTS = ("unreadable runs", "orphans", "dead stores", "failed commands", "non-monotonic curves")


class Soak:
    """One run that is restarted after every kill.

    It is run by `rbi train` or, with `split`, by `rbi learner` and `rbi actors`.
    """

    def __init__(self, algorithm: str, seed: int, split: bool, folder: Path, counts: Counter[str]):
        self.run = RunDirectory(folder / f"{algorithm}-{seed}")
        self.kills = 0
        self._stores, self._counts = folder / "stores", counts
        names = [algorithm, "soak", GAME, f"--run-dir={self.run.path}"]
        options = [*names, *OPTIONS.split(), f"--seed={seed}", f"--store-dir={self._stores}"]
        self._commands = {"learner": ["learner" if split else "train", *options]}
        self._commands |= {"actors' launcher": ["actors", *names]} if split else {}
        self._live: dict[str, psutil.Popen] = {}
        self._saved_steps = 0

    def poll(self, seconds: float) -> bool:
        """For `seconds`, restart any command that exits. Return False once the run has finished."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for name, process in list(self._live.items()):
                if (code := process.poll()) is not None:
                    del self._live[name]
                    output = self._log_path(name).read_text()
                    # Four kills of one worker in a row rightly end its launcher.
                    gave_up = "The last time, it was killed" in output
                    if code and not gave_up:
                        print(f"The {name} exited with code {code}:\n{output}", file=sys.stderr)
                    self._counts["given up" if gave_up else "failed commands"] += code != 0
            if "learner" not in self._live and self.run.exists and self.run.state == "finished":
                return False
            for name in self._commands.keys() - self._live.keys():
                self._start(name)
            time.sleep(0.02)
        return True

    def kill_one(self, rng: random.Random) -> None:
        """SIGKILL one of the run's processes at random, and check what that leaves behind."""
        victims: dict[str, list[psutil.Process]] = {
            name: [process] for name, process in self._live.items()
        }
        for launcher in self._live.values():
            for child in launcher.children():
                with suppress(psutil.Error):
                    for role in ("actor", "evaluator"):
                        if f'"name":"{role}"' in " ".join(child.cmdline()):
                            victims.setdefault(role, []).append(child)
        name = rng.choice(sorted(victims))
        victim = rng.choice(victims[name])
        if name == "learner" and rng.random() < MID_SAVE_FRACTION:
            deadline = time.monotonic() + 1
            while not self._is_saving() and time.monotonic() < deadline:
                pass
        with suppress(psutil.NoSuchProcess):
            victim.suspend()  # So that it starts nothing more while its children are listed.
            descendants = victim.children(recursive=True)
            victim.kill()
            self.kills += 1
            self._counts[f"kills of: {name}"] += 1
            if name in self._live:
                self._live.pop(name).wait()
            self._count_orphans(descendants)
            if name == "learner":
                self._check_run()

    def finish(self) -> None:
        """Let the run finish, and check for leftover stores and processes."""
        while self.poll(1):
            pass
        for process in self._live.values():
            process.terminate()
            process.wait()
        self._check_run()
        self._counts["dead stores"] += len(list(self._stores.glob("*/rbi/*")))
        # Any process whose command line still names the run is an orphan of it.
        processes = psutil.process_iter(["cmdline"])
        self._count_orphans(
            [p for p in processes if str(self.run.path) in (p.info["cmdline"] or ())]
        )

    def _log_path(self, name: str) -> Path:
        return self.run.path.with_suffix(f".{name.split()[-1]}.out")

    def _start(self, name: str) -> None:
        with self._log_path(name).open("w") as log:
            command = [sys.executable, "-m", "rbi", *self._commands[name]]
            self._live[name] = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)

    def _is_saving(self) -> bool:
        """Return whether a file is half written, or a checkpoint is uncommitted or unpruned."""
        files = len(list(self.run.checkpoints.glob("0*")))
        return any(self.run.path.glob("*/.*.part")) or files % 2 == 1 or files > 4

    def _count_orphans(self, descendants: list[psutil.Process]) -> None:
        """Count the processes that are still alive after `ORPHAN_SECONDS`."""
        started = time.monotonic()
        while (alive := list(filter(is_alive, descendants))) and (
            time.monotonic() < started + ORPHAN_SECONDS
        ):
            time.sleep(0.01)
        self._counts["orphans"] += len(alive)
        waited = round(1000 * (time.monotonic() - started))
        self._counts["longest life past a kill, ms"] = max(
            self._counts["longest life past a kill, ms"], waited
        )

    def _check_run(self) -> None:
        """Check that the run is readable, and that the steps of its curves only increase.

        The newest checkpoint itself must be intact: a fallback to an older one would hide a torn
        save.
        """
        run = self.run
        manifests = sorted(run.checkpoints.glob("*.json"))
        self._counts["kills before the first save"] += not manifests
        if not manifests:
            return
        self._counts["kills within a save"] += self._is_saving()
        try:
            manifest = Manifest.read(manifests[-1])
            wanted = read_packed(manifests[-1].with_suffix(".safetensors")).values["chunks"]
            found = ReplayFiles(run.replay, 0).load(manifest.replay, set(wanted))
            is_intact = [number for number, _ in found] == wanted
            rbi.load_policy(run.path)
            metrics, evaluations = rbi.Run(run.path).metrics(), rbi.Run(run.path).evaluations()
        except RbiError as error:
            print(error)
            self._counts["unreadable runs"] += 1
            return
        self._counts["unreadable runs"] += not is_intact or manifest.moment.step < self._saved_steps
        self._saved_steps = manifest.moment.step
        curves = [
            *(rows["step"] for _, rows in metrics.groupby("name")),
            *(rows["step"] for _, rows in evaluations.groupby(["mode", "episode"])),
        ]
        self._counts["non-monotonic curves"] += sum((np.diff(s) <= 0).any() for s in curves)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def describe(soak: Soak, split: bool) -> str:
    """Return the run's row of the Markdown table."""
    run = rbi.Run(soak.run.path)
    rows = run.evaluations()
    means = rows[rows["mode"] == rows["mode"].iloc[0]].groupby("step")["score"].mean()
    cells = [run.path.name, "learner, actors" if split else "train", soak.kills]
    cells += [len(soak.run.record().launches), f"{run.steps:,}"]
    return (
        "| " + " | ".join(map(str, [*cells, f"{means.max():.0f}", f"{means.iloc[-1]:.0f}"])) + " |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="Leave the runs and their output in this folder.")
    arguments = parser.parse_args()
    rng, counts, done = random.Random(arguments.seed), Counter[str](), 0
    print("| Run | Commands | Kills | Launches | Steps | Best score | Last score |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for index, algorithm in enumerate(ALGORITHMS):
            seed, due = 0, arguments.kills * (index + 1) // len(ALGORITHMS)
            while done < due:
                split = (index + seed) % 2 == 1
                soak = Soak(algorithm, seed, split, folder, counts)
                while done + soak.kills < due and soak.poll(
                    rng.uniform(0.1, MAX_SECONDS_BETWEEN_KILLS)
                ):
                    soak.kill_one(rng)
                soak.finish()
                print(describe(soak, split), flush=True)
                seed, done = seed + 1, done + soak.kills
    print(f"\n{done} kills.")
    for name in sorted({*counts, *FAULTS}):
        print(f"{name}: {counts[name]}")
    sys.exit(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
