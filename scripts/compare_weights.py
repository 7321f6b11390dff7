"""Checks that two versions of rbi train to exactly the same weights.

    git worktree add ../before COMMIT
    python scripts/compare_weights.py ../before [CASE ...]

Each case is a short `--serial` run in that checkout and in this one. Use it after a change that
should not alter any result. It exits with 1 if a case differs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

_ALWAYS = {"eval.every": 10**9, "eval.episodes": 1, "eval.max_frames": 20, "learner.threads": 1}
_REPLAY = {"replay.warmup": 256, "batch": 16, "replay_ratio": 2}
_Q = _REPLAY | {"target_every": 10}
_SEQUENCES = _Q | {"batch": 4, "replay_ratio": 4}
_PPO = {"batch": 256, "epochs": 2, "actors.players": 4}
_SCREEN = {"env.height": 42, "env.width": 42, "network.convolutions": [[8, 4, 4]]}
_RBI_CODE = {"rbi.target_policy": "stored", "rbi.priority": "smaller", "loss": "huber"}

CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    **{name: (name, "CartPole-v1", _Q) for name in ("rbi", "ape", "dqn", "c51", "qr")},
    **{name: (name, "CartPole-v1", _Q) for name in ("iqn", "rainbow")},
    **{name: (name, "CartPole-v1", _SEQUENCES) for name in ("r2d2", "rbi_rnn", "iqn_lstm")},
    "rbi-as-coded": ("rbi", "CartPole-v1", _Q | _RBI_CODE),
    "dqn-on-policy": ("dqn", "CartPole-v1", {"replay.draw": "fresh", "batch": 256}),
    # The target network is copied only at the start, so that prefetching can't make it stale.
    "rbi-pong": ("rbi", "pong", _REPLAY | _SCREEN | {"target_every": 10**6}),
    "rbi-pong-prefetch": ("rbi", "pong", _Q | _SCREEN),
    "ppo": ("ppo", "CartPole-v1", _PPO),
    "ppo-unnormalised": ("ppo", "CartPole-v1", _PPO | {"network.normalise": "never"}),
    "ppo-lstm-box": (
        "ppo",
        "Pendulum-v1",
        _PPO | {"network.lstm": 8, "network.normalise": "never"},
    ),
    "a3c": ("a3c", "CartPole-v1", {"network.normalise": "never"}),
    **{name: (name, "Pendulum-v1", _REPLAY) for name in ("td3", "sac", "tqc", "c51_ddpg")},
    "ensemble": ("ensemble", "Pendulum-v1", _REPLAY),
}

_TRAIN = """
import json, sys, rbi
for folder, (algorithm, game, config) in json.loads(sys.argv[1]).items():
    rbi.train(algorithm, game, config, preset="quick", steps=1024, seed=0, serial=True,
              quiet=True, run_dir=folder)
"""


def train(checkout: Path, folder: Path, names: list[str]) -> None:
    """Train the named cases with the code in `checkout`, except those that `folder` has."""
    missing = {
        str(folder / name): (*CASES[name][:2], _ALWAYS | CASES[name][2])
        for name in names
        if not (folder / name).exists()
    }
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, "-P", "-c", _TRAIN, json.dumps(missing)]
    subprocess.run(command, env=environment, check=True)


def trainer_state(run: Path) -> dict[str, Any]:
    """The networks and optimisers in a run's last checkpoint."""
    state = load_file(max(run.glob("checkpoints/*.safetensors")))
    return {name: values for name, values in state.items() if name.startswith("trainer.")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("before", type=Path, help="The other checkout.")
    parser.add_argument("cases", nargs="*", help=f"Any of {', '.join(CASES)}. By default, all.")
    parser.add_argument("--cache", type=Path, help="Keep the other checkout's runs here.")
    arguments = parser.parse_args()
    names = arguments.cases or list(CASES)
    differing = 0
    with tempfile.TemporaryDirectory() as scratch:
        old, new = arguments.cache or Path(scratch, "before"), Path(scratch, "after")
        train(arguments.before, old, names)
        train(Path(__file__).parents[1], new, names)
        for name in names:
            before, after = trainer_state(old / name), trainer_state(new / name)
            changed = [
                key
                for key in before | after
                if not np.array_equal(before.get(key, ()), after.get(key, ()))
            ]
            print(f"{name:20} {len(changed)} of {len(before)} tensors differ")
            differing += bool(changed) or not before
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
