"""The algorithms, by name. Looking one up imports it, and with it torch."""

import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from rbi.aliases import current_keys
from rbi.errors import RbiError, did_you_mean
from rbi.imports import find_named
from rbi.interfaces import ActionKind, ActionSpec, AlgorithmBuilder, Spaces

Q_LEARNERS = ("rbi", "rbi_rnn", "ape", "r2d2", "dqn", "c51", "qr", "iqn", "rainbow", "iqn_lstm")
ON_POLICY = ("ppo", "reinforce", "a2c", "a3c")
ACTOR_CRITICS = ("ddpg", "c51_ddpg", "quantile_ddpg", "td3", "quantile_td3", "sac", "tqc")
CONTINUOUS = (*ACTOR_CRITICS, "ensemble")
NAMES = (*Q_LEARNERS, *ON_POLICY, *CONTINUOUS)
"""Those that need no data set."""
OFFLINE = "offline"
ALL_NAMES = (*NAMES, "gail", OFFLINE)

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
"""On top of any preset for images: the network of MinAtar's own DQN."""


@dataclass(frozen=True)
class Preset:
    """Values by dotted config key, in a form for each kind of observation."""

    images: Mapping[str, Any]
    vectors: Mapping[str, Any]
    games: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """More values, for the vectors of the games whose ids fit these shell patterns."""

    def values(self, game_id: str, has_images: bool) -> dict[str, Any]:
        if has_images:
            return current_keys(self.images)
        fitting = [one for pattern, one in self.games.items() if fnmatchcase(game_id, pattern)]
        layers = map(current_keys, (self.vectors, *fitting))
        return {key: value for one in layers for key, value in one.items()}

    def on(self, patterns: Iterable[str], values: Mapping[str, Any]) -> "Preset":
        """This one with some values changed for some games."""
        changed = {pattern: {**self.games.get(pattern, {}), **values} for pattern in patterns}
        return replace(self, games={**self.games, **changed})

    def but(
        self,
        both: Mapping[str, Any] | None = None,
        images: Mapping[str, Any] | None = None,
        vectors: Mapping[str, Any] | None = None,
    ) -> "Preset":
        """This one with some values changed."""
        return Preset(
            {**self.images, **(both or {}), **(images or {})},
            {**self.vectors, **(both or {}), **(vectors or {})},
            self.games,
        )


@dataclass(frozen=True)
class AlgorithmSpec:
    """What an algorithm's module offers, as its `RECIPE`."""

    settings: type
    build: Callable[..., AlgorithmBuilder]
    """Takes the settings, the spaces, the depth of the frame stack, and maybe a user's `own`."""
    presets: Mapping[str, Preset]
    action_kinds: tuple[ActionKind, ...] = ("Discrete",)


def require_known(name: str) -> None:
    if ":" not in name and name not in ALL_NAMES:
        raise RbiError(
            f"There is no algorithm {name!r}.{did_you_mean(name, ALL_NAMES)} The algorithms are "
            f"{', '.join(ALL_NAMES)}, and your own as file.py:Name."
        )


def find_algorithm(name: str) -> AlgorithmSpec:
    """`name` may be a user's `module:name`, which this imports."""
    require_known(name)
    if ":" not in name:
        return _module(name).RECIPE
    from rbi.algorithms import extension

    own = find_named(name)
    if extension.Algorithm not in getattr(own, "__mro__", ()):
        raise RbiError(f"{name} is no algorithm. Name a subclass of rbi.Algorithm.")
    return _own_recipe(own)


def summary_of(name: str) -> str:
    return (inspect.getdoc(_module(name)) or "").splitlines()[0]


def rule_of(name: str) -> Mapping[str, Any]:
    """The values that make an actor-critic what it is."""
    return _module(name).RULE


def require_served(name: str, actions: ActionSpec) -> None:
    if actions.kind not in find_algorithm(name).action_kinds:
        able = [other for other in NAMES if actions.kind in find_algorithm(other).action_kinds]
        raise RbiError(
            f"{name} can't serve this game's {actions.kind} action space. Use {', '.join(able)}."
        )


def _module(name: str) -> Any:
    families = {"q_learning.": Q_LEARNERS, "on_policy.": ON_POLICY, "actor_critic.": ACTOR_CRITICS}
    family = next((family for family, names in families.items() if name in names), "")
    return importlib.import_module(f"rbi.algorithms.{family}{name}")


@functools.cache
def _own_recipe(own: Any) -> AlgorithmSpec:
    from rbi.algorithms.extension import settings_class

    if own.base not in (bases := [name for name in ALL_NAMES if name != OFFLINE]):
        raise RbiError(f"{own.__name__}.base can't be {own.base!r}. Use {', '.join(bases)}.")
    base = find_algorithm(own.base)

    def build(settings: Any, spaces: Spaces, stack: int) -> AlgorithmBuilder:
        return base.build(settings, spaces, stack, own(settings))

    presets = {
        name: preset.but(own.defaults).on(preset.games, own.defaults)
        for name, preset in base.presets.items()
    }
    return replace(base, settings=settings_class(own, base.settings), build=build, presets=presets)
