"""Finds an algorithm by its name. Doing so imports the algorithm, and with it torch."""

import importlib
from typing import Any

from rbi.algorithms.common.spec import AlgorithmSpec
from rbi.errors import RbiError, did_you_mean
from rbi.imports import find_named
from rbi.interfaces import ActionSpec

Q_LEARNERS = ("rbi", "rbi_rnn", "ape", "r2d2", "dqn", "c51", "qr", "iqn", "rainbow", "iqn_lstm")
ON_POLICY = ("ppo", "reinforce", "a2c", "a3c")
ACTOR_CRITICS = ("ddpg", "c51_ddpg", "quantile_ddpg", "td3", "quantile_td3", "sac", "tqc")
CONTINUOUS = (*ACTOR_CRITICS, "ensemble")
NAMES = (*Q_LEARNERS, *ON_POLICY, *CONTINUOUS)
"""The algorithms that need no data set."""
OFFLINE = "offline"

_PACKAGES = {
    **dict.fromkeys(Q_LEARNERS, "q_learning"),
    **dict.fromkeys(ON_POLICY, "on_policy"),
    **dict.fromkeys(ACTOR_CRITICS, "actor_critic"),
    **{name: name for name in ("ensemble", "gail", OFFLINE)},
}
"""The package of each algorithm. Its module `algorithm` has the algorithm in its `SPECS`."""
ALL_NAMES = tuple(_PACKAGES)

MINATAR: dict[str, Any] = {
    "env.stack": 1,
    "network.convolutions": [[16, 3, 1]],
    "network.hidden": [128],
    "network.head_hidden": [],
    "network.normalise": "never",
    "network.pixel_gain": 1.0,
    "learner.precision": "float32",
    "learner.threads": 1,
}
"""The network of MinAtar's own DQN. For those games it goes on top of any preset for images."""


def require_known(name: str) -> None:
    """Raise unless `name` is a built-in algorithm or has the form `module:Name`."""
    if ":" not in name and name not in ALL_NAMES:
        raise RbiError(
            f"There is no algorithm {name!r}.{did_you_mean(name, ALL_NAMES)} The algorithms are "
            f"{', '.join(ALL_NAMES)}, and your own as file.py:Name."
        )


def find_algorithm(name: str) -> AlgorithmSpec:
    """Return a built-in algorithm, or import a user's `module:Name`."""
    require_known(name)
    if ":" not in name:
        return importlib.import_module(f"rbi.algorithms.{_PACKAGES[name]}.algorithm").SPECS[name]
    from rbi.algorithms.extension import Algorithm, extended_spec

    subclass = find_named(name)
    if Algorithm not in getattr(subclass, "__mro__", ()):
        raise RbiError(f"{name} is not an algorithm. Name a subclass of rbi.Algorithm.")
    if subclass.base not in (bases := [name for name in ALL_NAMES if name != OFFLINE]):
        raise RbiError(
            f"{subclass.__name__}.base can't be {subclass.base!r}. Use {', '.join(bases)}."
        )
    return extended_spec(subclass, find_algorithm(subclass.base))


def fitting_algorithms(actions: ActionSpec) -> list[str]:
    """Return the names of the algorithms that can take such actions, and need no data set."""
    return [name for name in NAMES if not find_algorithm(name).refusal(actions)]


def require_supported(name: str, actions: ActionSpec) -> None:
    """Raise unless the algorithm can take such actions."""
    if refusal := find_algorithm(name).refusal(actions):
        raise RbiError(f"{name} {refusal} Use {', '.join(fitting_algorithms(actions))}.")
