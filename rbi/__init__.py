"""A reinforcement-learning research harness: one learner, many actors, one machine.

The public API is the command line, the config keys and the names in `__all__`.
Every submodule is private and may change between releases.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rbi.errors import RbiError

if TYPE_CHECKING:
    from rbi.api import train
    from rbi.runs.run import Evaluation, Run

__all__ = ["Evaluation", "RbiError", "Run", "train"]

_HOMES = {"Evaluation": "rbi.runs.run", "Run": "rbi.runs.run", "train": "rbi.api"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that whoever only reads runs does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rbi' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
