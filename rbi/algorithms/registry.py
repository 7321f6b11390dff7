"""Finds an algorithm by its name. Doing so imports the algorithm, and with it torch."""

import importlib
from typing import Any

from rbi.algorithms.common.spec import AlgorithmSpec
from rbi.errors import RbiError, did_you_mean
from rbi.imports import find_named
from rbi.interfaces import ActionSpec

_Q_FAMILY = ("rbi", "rbi_rnn", "ape", "r2d2", "dqn", "c51", "qr", "iqn", "rainbow", "iqn_lstm")
Q_LEARNERS = (*_Q_FAMILY, "drq", "spr", "btr")
ON_POLICY = ("ppo", "reinforce", "a2c", "a3c")
ACTOR_CRITICS = ("ddpg", "c51_ddpg", "quantile_ddpg", "td3", "quantile_td3", "sac", "tqc")
CONTINUOUS = (*ACTOR_CRITICS, "ensemble", "crossq")
NAMES = (*Q_LEARNERS, "pqn", *ON_POLICY, *CONTINUOUS)
"""The algorithms that need no data set."""
OFFLINE = "offline"

_PACKAGES = {
    **dict.fromkeys(_Q_FAMILY, "q_learning"),
    **dict.fromkeys(ON_POLICY, "on_policy"),
    **dict.fromkeys(ACTOR_CRITICS, "actor_critic"),
    **{name: name for name in ("ensemble", "gail", OFFLINE)},
}
"""The package of each algorithm. Its module `algorithm` has the algorithm in its `SPECS`."""
_METHODS = {"drq": "DrQ", "spr": "Spr", "btr": "Btr", "pqn": "Pqn", "crossq": "CrossQ"}
"""The class of each algorithm that has a module of its name in `rbi.methods`."""
_SWITCHES = {
    "rnd": ("Rnd", (*_Q_FAMILY, *ON_POLICY)),
    "munchausen": ("Munchausen", _Q_FAMILY[2:]),
}
"""Likewise for the methods that a config key turns on, each with the algorithms that have it."""
ALL_NAMES = (*NAMES, "gail", OFFLINE)
_BASES = tuple(name for name in ALL_NAMES if name not in ("pqn", "crossq", OFFLINE))
"""The algorithms that have hooks."""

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
    from rbi.algorithms.extension.algorithm import Algorithm
    from rbi.algorithms.extension.method import Method
    from rbi.algorithms.extension.spec import extended_spec, method_spec

    require_known(name)
    found = find_named(name) if ":" in name else _method_or_name(name)
    if Method in getattr(found, "__mro__", ()):
        return method_spec(found)
    if ":" in name and Algorithm not in getattr(found, "__mro__", ()):
        raise RbiError(
            f"{name} is not an algorithm. Name a subclass of rbi.Algorithm or rbi.core.Method."
        )
    classes: list[Any] = []
    while not isinstance(found, str):
        classes.insert(0, found)
        if found.base not in _BASES and Algorithm not in getattr(found.base, "__mro__", ()):
            raise RbiError(
                f"{found.__name__}.base can't be {found.base!r}. Use another subclass of "
                f"rbi.Algorithm, or {', '.join(_BASES)}."
            )
        found = _method_or_name(found.base)
    spec = importlib.import_module(f"rbi.algorithms.{_PACKAGES[found]}.algorithm").SPECS[found]
    switches = [_method(key, cls) for key, (cls, bases) in _SWITCHES.items() if found in bases]
    return extended_spec(spec, tuple(switches), tuple(classes)) if switches or classes else spec


def _method_or_name(algorithm: Any) -> Any:
    """Return the class of an algorithm of `rbi.methods`, and anything else as it is."""
    return _method(algorithm, _METHODS[algorithm]) if algorithm in _METHODS else algorithm


def _method(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"rbi.methods.{module}"), name)


def fitting_algorithms(actions: ActionSpec) -> list[str]:
    """Return the names of the algorithms that can take such actions, and need no data set."""
    return [name for name in NAMES if not find_algorithm(name).refusal(actions)]


def require_supported(name: str, actions: ActionSpec) -> None:
    """Raise unless the algorithm can take such actions."""
    if refusal := find_algorithm(name).refusal(actions):
        raise RbiError(f"{name} {refusal} Use {', '.join(fitting_algorithms(actions))}.")
