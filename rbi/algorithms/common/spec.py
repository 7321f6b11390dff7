"""The description of an algorithm that the registry hands out, and its presets."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Self

from rbi.aliases import current_keys
from rbi.interfaces import ActionKind, AlgorithmBuilder


@dataclass(frozen=True)
class Preset:
    """Config values by dotted key: one set for image observations, and one for vectors."""

    images: Mapping[str, Any]
    vectors: Mapping[str, Any]
    envs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Values on top of `vectors`, for the environments whose ids match these shell patterns."""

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
    """Takes the settings, the spaces, the depth of the frame stack, and maybe an `Extension`."""
    presets: Mapping[str, Preset]
    action_kinds: tuple[ActionKind, ...] = ("Discrete",)
