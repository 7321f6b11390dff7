"""The description of an algorithm that the registry hands out, and its presets."""

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Self

from rbi.aliases import current_keys
from rbi.interfaces import UNBOUNDED, ActionKind, ActionSpec, AlgorithmBuilder

BOARD_NETWORK: dict[str, Any] = {
    "network.convolutions": [[64, 2, 1], [64, 2, 1], [64, 2, 1]],
    "network.hidden": [256],
}
"""The layers that every `quick` preset with values for boards has."""


@dataclass(frozen=True)
class Preset:
    """Config values by dotted key, for each kind of observation."""

    images: Mapping[str, Any]
    """For observations that hold an image."""
    vectors: Mapping[str, Any]
    """For all others."""
    envs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Values on top of `vectors`, for the environments whose ids match these shell patterns."""
    grids: Mapping[str, Any] = field(default_factory=dict)
    """For small images, such as MinAtar's, on top of `images` and of the network that those get.
    Convolutions among these values are used for images of 5 to 16 pixels a side."""
    with_data: Mapping[str, Any] = field(default_factory=dict)
    """Values on top of the others, for a run whose replay buffer gets `--data`."""
    self_play: Mapping[str, Any] = field(default_factory=dict)
    """Values on top of `vectors`, for a run with self-play."""
    atari100k: Mapping[str, Any] = field(default_factory=dict)
    """Values on top of `images`, for a run with the protocol `atari100k`."""
    cooperative: Mapping[str, Any] = field(default_factory=dict)
    """Values on top of `vectors`, for a game of several agents without self-play."""
    boards: Mapping[str, Any] = field(default_factory=dict)
    """Values on top of `self_play`, for a board of 5 to 16 cells a side. If there are any,
    `network.board` is set too."""

    def values(self, env_id: str, has_images: bool) -> dict[str, Any]:
        """Return the values that apply to an environment."""
        if has_images:
            return current_keys(self.images)
        matching = [values for pattern, values in self.envs.items() if fnmatchcase(env_id, pattern)]
        layers = map(current_keys, (self.vectors, *matching))
        return {key: value for values in layers for key, value in values.items()}

    def for_envs(self, patterns: Iterable[str], values: Mapping[str, Any]) -> Self:
        """Return a copy with some values changed for some environments."""
        changed = {pattern: {**self.envs.get(pattern, {}), **values} for pattern in patterns}
        return replace(self, envs={**self.envs, **changed})

    def merged(self, other: "Preset") -> Self:
        """Return a copy with all the values of another preset on top."""
        merged = self.override(images=other.images, vectors=other.vectors)
        for pattern in {**self.envs, **other.envs}:
            merged = merged.for_envs([pattern], {**other.vectors, **other.envs.get(pattern, {})})
        both = {**other.images, **other.vectors}
        outdated = {
            "grids": other.images,
            "with_data": both,
            "self_play": other.vectors,
            "atari100k": other.images,
            "cooperative": other.vectors,
            "boards": {**other.vectors, **other.self_play},
        }
        layers: dict[str, Any] = {
            name: {key: value for key, value in getattr(self, name).items() if key not in keys}
            | dict(getattr(other, name))
            for name, keys in outdated.items()
        }
        return replace(merged, **layers)

    def override(
        self,
        both: Mapping[str, Any] | None = None,
        images: Mapping[str, Any] | None = None,
        vectors: Mapping[str, Any] | None = None,
    ) -> Self:
        """Return a copy with some values changed."""
        return replace(
            self,
            images={**self.images, **(both or {}), **(images or {})},
            vectors={**self.vectors, **(both or {}), **(vectors or {})},
        )


@dataclass(frozen=True, eq=False)
class AlgorithmSpec:
    """An algorithm before it is configured."""

    summary: str
    """One sentence, for `rbi algorithms`."""
    settings: type
    build: Callable[..., AlgorithmBuilder]
    """Takes the settings, the spaces, the depth of the frame stack, and maybe a function that
    makes an `Extension`."""
    presets: Mapping[str, Preset]
    action_kinds: tuple[ActionKind, ...] = ("Discrete",)
    max_joint_actions: int | None = None
    """The most combinations of an action's parts, if it learns about each one separately."""
    needs_bounds: bool = False

    def refusal(self, actions: ActionSpec) -> str | None:
        """Return why it can't take such actions, as text to follow its name, or None if it can."""
        if actions.kind == "Mixed" and actions.kind not in self.action_kinds:
            return "does not support actions that mix discrete and continuous parts."
        if actions.kind not in self.action_kinds:
            kind = "discrete" if actions.parts else actions.kind
            return f"does not support {kind} action spaces."
        # Stop at the limit, since the whole product can have thousands of digits.
        products, limit = itertools.accumulate(actions.parts, operator.mul), self.max_joint_actions
        if limit and any(product > limit for product in products):
            return (
                f"learns a value for each combination of an action's parts, up to {limit:,}, and "
                f"the {len(actions.parts):,} parts of this action have more."
            )
        if self.needs_bounds and not actions.bounded:
            return (
                "scales actions to their bounds, but this environment's actions have no finite "
                f"bounds on one side or both ({UNBOUNDED:,.0f} or more counts as none). Declare "
                "the range that is useful in its action_space, or choose another algorithm."
            )
        return None
