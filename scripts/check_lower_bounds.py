"""Install the lowest versions that pyproject.toml allows, and use rbi with them.

Usage: python scripts/check_lower_bounds.py [--keep DIR]

It needs uv, and downloads several gigabytes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
EXTRAS = ("grpc", "minari", "minatar", "notebook", "onnx", "ray", "video", "wandb")
TEST_TOOLS = ("pytest", "pytest-timeout", "pytest-xdist", "hypothesis", "nbclient", "scipy")
_SHORT = "--steps 400 --n-envs 2 --set eval.episodes=1 --set eval.max_frames=40"
_WARM = f"{_SHORT} --set replay.warmup=300"
COMMANDS = (
    f"train rbi first CartPole-v1 {_WARM} --n-actors 1 --set eval.workers=0 --wandb",
    "resume first --steps 500 --serial",
    f"train r2d2 second pong {_WARM} --serial --set batch=4",
    f"train sac third Pendulum-v1 {_WARM} --serial",
    f"train ppo fourth minatar/breakout {_SHORT} --serial --set batch=128",
    "plot --out plot.pdf",
    "report",
    "play first --video agent.mp4",
    "export first --out agent.onnx",
    "record first --episodes 20 --out data",
    "offline fifth data --serial --steps 2000",
)
TESTS = (
    "tests/cli/test_help.py",
    "tests/data",
    "tests/runs/test_formats.py",
    "tests/analysis/test_watching.py::test_the_viewer_plays_pauses_and_steps",
    "tests/remote/test_ray.py::test_weights_are_sent_once_per_node_and_a_failing_environment_is_explained",
    "tests/remote/test_serving.py::test_tls_and_the_rate_limit",
    "tests/tools/importing/test_minari_sets.py::test_episodes_arrive_unchanged_and_train",
)
"""The tests of what the commands leave out: stored formats, and the other extras."""


def lowest_requirements() -> list[str]:
    """Return each requirement of rbi and of `EXTRAS`, pinned to its lower bound."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [one for name in EXTRAS for one in project["optional-dependencies"][name]]
    return [one.replace(">=", "==") for one in [*project["dependencies"], *extras]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="Make or reuse the environment in this folder.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch, "venv")).absolute()
        uv, python = [sys.executable, "-m", "uv", "--quiet"], str(folder / "bin/python")
        print("Installing", *lowest_requirements(), flush=True)
        for step in (
            ["venv", "--allow-existing", "--python", sys.executable, str(folder)],
            ["pip", "install", "-p", python, "-e", str(CHECKOUT), *lowest_requirements()],
            ["pip", "install", "-p", python, *lowest_requirements(), *TEST_TOOLS],
        ):
            subprocess.run([*uv, *step], check=True)
        variables = os.environ | {"RBI_BASE_DIR": scratch, "WANDB_MODE": "offline"}
        failed = []
        for command in COMMANDS:
            print(f"\n$ rbi {command}", flush=True)
            words = [python, "-m", "rbi", *command.split()]
            failed += [command] * bool(subprocess.run(words, cwd=scratch, env=variables).returncode)
        tests = subprocess.run([python, "-m", "pytest", "-n0", "--tb=short", *TESTS], cwd=CHECKOUT)
    if failed := failed + ["pytest"] * bool(tests.returncode):
        sys.exit("These failed:\n" + "\n".join(failed))
    print("Everything works with the lowest versions.")


if __name__ == "__main__":
    main()
