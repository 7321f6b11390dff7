import os
import subprocess
import sys
import tomllib

import pytest
import yaml

from tests.support.commands import CHECKOUT, SMALL


def test_the_conda_environment_lists_the_packages_dependencies():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    python, torch, *_, pip = yaml.safe_load((CHECKOUT / "environment.yml").read_text())[
        "dependencies"
    ]
    assert python == f"python{project['requires-python']}"
    assert {*pip["pip"], torch.replace("pytorch-cpu", "torch")} == set(project["dependencies"])


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", site, CHECKOUT]
    subprocess.run(pip, check=True)
    command = [site / "bin/rbi", *f"train ape demo CartPole-v1 {SMALL} --steps 200".split()]
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "Finished at 200 steps" in done.stdout
    assert f"{site}/rbi/" in done.stderr
    assert f"{CHECKOUT}/rbi/" not in done.stderr
