import tomllib

import numpy as np
import typer

from rbi.cli.main import app
from tests.support import commands


def test_every_flag_and_argument_says_more_than_its_default():
    unexplained = [
        (name, parameter.name)
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        if len((parameter.help or "").partition("[default")[0].split()) < 3
    ]
    assert unexplained == []


def test_version_prints_the_release_and_the_packages_that_affect_results(capsys):
    project = tomllib.loads((commands.CHECKOUT / "pyproject.toml").read_text())["project"]
    release = project["version"]
    assert commands.rbi("--version") == 0
    assert {f"rbi {release}", f"numpy {np.__version__}"} <= set(capsys.readouterr().out.split("\n"))
