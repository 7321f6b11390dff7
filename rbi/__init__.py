"""A reinforcement-learning research harness: one learner, many actors, one machine.

The public API is the command line, the config keys and the names in `__all__`, here and in
`rbi.core`, `rbi.networks`, `rbi.ops` and `rbi.testing`. Every other submodule is private and may
change between releases.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rbi.errors import RbiError, RunFinished

if TYPE_CHECKING:
    from rbi.algorithms.common.policy_improvement import improve
    from rbi.algorithms.extension.algorithm import Algorithm
    from rbi.analysis.estimating import estimate
    from rbi.analysis.loading import load_runs
    from rbi.analysis.plotting import plot_runs
    from rbi.analysis.summary import summarise_runs
    from rbi.analysis.watching.viewer import watch
    from rbi.api import check_env, train
    from rbi.remote.client import Client
    from rbi.runs.run import Evaluation, Run
    from rbi.tools.callbacks import Callback, Episode, Training
    from rbi.tools.load_policy import load_policy

__all__ = [
    "Algorithm",
    "Callback",
    "Client",
    "Episode",
    "Evaluation",
    "RbiError",
    "Run",
    "RunFinished",
    "Training",
    "check_env",
    "estimate",
    "improve",
    "load_policy",
    "load_runs",
    "plot_runs",
    "summarise_runs",
    "train",
    "watch",
]

_MODULE_OF = {
    "Algorithm": "rbi.algorithms.extension.algorithm",
    "Callback": "rbi.tools.callbacks",
    "Client": "rbi.remote.client",
    "Episode": "rbi.tools.callbacks",
    "Evaluation": "rbi.runs.run",
    "Run": "rbi.runs.run",
    "Training": "rbi.tools.callbacks",
    "check_env": "rbi.api",
    "estimate": "rbi.analysis.estimating",
    "improve": "rbi.algorithms.common.policy_improvement",
    "load_policy": "rbi.tools.load_policy",
    "load_runs": "rbi.analysis.loading",
    "plot_runs": "rbi.analysis.plotting",
    "summarise_runs": "rbi.analysis.summary",
    "train": "rbi.api",
    "watch": "rbi.analysis.watching.viewer",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that a program that only reads runs loads no torch."""
    if name in ("core", "networks", "ops", "testing"):
        return importlib.import_module(f"rbi.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'rbi' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
