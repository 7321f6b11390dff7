"""Records a release: its interface, and small runs and files that it wrote.

Usage, with the release itself on the path: python -m tests.releases.record tests/releases/X.Y.Z
Run it once for each release. A folder that exists is never recorded again.
"""

import contextlib
import getpass
import io
import json
import re
import shlex
import shutil
import socket
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np

import rbi
from rbi.cli.main import main
from tests.releases import interface

_SMALL = (
    "--serial --preset quick --device cpu --seed 0 --steps 96 --n-players 2 "
    "--set network.hidden=[8] --set eval.every=48 --set eval.episodes=2 --set eval.max_frames=60 "
    "--set log.every=48 --set log.tensorboard=false --set checkpoint.snapshots=1"
)
_REPLAY = "--set batch=8 --set replay_ratio=2 --set replay.warmup=32 --set replay.capacity=400"
_SCREEN = "--set env.height=12 --set env.width=12 --set network.convolutions=[[2,4,4]]"
RUNS = {
    "rbi": f"pong {_REPLAY} {_SCREEN} --set schedule.exploration.base=[[1,0.1]]",
    "ppo": "CartPole-v1 --set batch=32 --set actors.chunk_steps=8",
    "sac": f"Pendulum-v1 {_REPLAY}",
}
GAMES = {"Discrete": "CartPole-v1", "Box": "Pendulum-v1"}


def output_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            main(shlex.split(command))
        except SystemExit as leaving:
            assert leaving.code == 0, command
    return output.getvalue()


def first_actions(source):
    """The actions that a stored policy takes on observations that are drawn from a fixed seed."""
    policy, rng = rbi.load_policy(source, seed=0), np.random.default_rng(0)
    space = policy.make_env().observation_space
    low, high = (0, 256) if space.dtype == np.uint8 else (-1, 1)
    draws = rng.uniform(low, high, (20, *space.shape)).astype(space.dtype)
    return [np.asarray(policy.act(observation)).tolist() for observation in draws]


def columns(run):
    tables = {name: getattr(run, name)() for name in ("episodes", "evaluations", "metrics")}
    described = {name: list(table.columns) for name, table in tables.items()}
    return described | {"metric_names": sorted(set(tables["metrics"]["name"]))}


def live_status():
    """What `rbi status --json` says of a run while it trains."""
    found = []

    def look(_):
        runs = json.loads(output_of(f"status --json --base-dir {base}"))
        found.extend(run for run in runs if "processes" in run)
        return bool(found)

    config = {"eval.every": 256, "eval.episodes": 1, "replay.warmup": 100_000}
    with tempfile.TemporaryDirectory() as base:
        rbi.train("dqn", "CartPole-v1", config, look, serial=True, quiet=True, base_dir=base)
    return {"run": list(found[0]), "process": list(found[0]["processes"][0])}


def dotted(tables, prefix=""):
    for name, value in tables.items():
        if isinstance(value, dict) and value:
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _configs():
    """Each algorithm's keys with a valid value. Algorithms with the same keys share an entry."""
    groups = {}
    for name, kind in re.findall(r"^(\w+) +(Discrete|Box)", output_of("algorithms"), re.M):
        printed = tomllib.loads(output_of(f"config {name} {GAMES[kind]} --preset quick"))
        values = dict(dotted(printed | {"schedule": {}}))
        entry = {"algorithms": [], "game": GAMES[kind], "values": values}
        groups.setdefault(frozenset(values), entry)["algorithms"].append(name)
    return list(groups.values())


def _record(folder, work):
    runs = {}
    for name, options in RUNS.items():
        output_of(f"train {name} demo {options} {_SMALL} --base-dir {work}")
        run = rbi.Run(f"_{name}_", work)
        output_of(f"eval {run.path}")
        report = json.loads((run.path / "eval.json").read_text())
        runs[name] = columns(run) | {"actions": first_actions(run), "eval_fields": list(report)}
        runs[name] |= {"eval_settings": list(report["settings"]), "score": run.score}
        ignored = shutil.ignore_patterns("dataframes", "*.lock", "eval.json")
        shutil.copytree(run.path, folder / name, ignore=ignored)
    output_of(f"export {run.path} --out {folder}/sac.safetensors")
    (folder / "config.toml").write_text(output_of("config rbi pong --preset quick"))
    page = Path("docs/how-to/own-algorithm.md").read_text()
    for code, file in re.findall(r"```python\n(# (\S+\.py)\n.*?)```", page, re.DOTALL):
        (folder / file).write_text(code)
    return {
        "commands": interface.commands(),
        "names": interface.public_names(rbi.load_policy(run)),
        "configs": _configs(),
        "runs": runs,
        "listing_fields": list(json.loads(output_of(f"list --json --base-dir {work}"))[0]),
        "status_fields": live_status(),
        "load_runs_columns": list(rbi.load_runs(work, config=True).columns),
    }


if __name__ == "__main__":
    release = Path(sys.argv[1])
    release.mkdir()
    getpass.getuser, socket.gethostname = lambda: "user", lambda: "host"
    with tempfile.TemporaryDirectory() as scratch:
        (release / "interface.json").write_text(json.dumps(_record(release, scratch)))
