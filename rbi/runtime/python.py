"""Starting another Python that imports just what this one would."""

import os
import sys


def python_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def python_environment() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
