"""The parts of an algorithm's weights, as their names show them.

The weights of a `Network` are `<prefix>inputs.*`, `torsos.*`, `cores.*` and `heads.*`. The prefix
depends on the algorithm, which may have several networks, and other modules beside them.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from rbi.networks.network import SHARED

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

_OWN = "own."
"""The prefix of the modules that a user's algorithm adds."""
_IN_NETWORK = re.compile(r"(|.*?\.)(inputs(?=\.\d+\.moments\.)|torsos|cores|heads)\.([^.]+)\.")
_WORDS = {"torsos": "encoder", "cores": "LSTM", "heads": "head"}
_VALUE_DEFAULTS = {"value.kind": "scalar", "rescale_values": False, "normalise_rewards": False}
UNSCALED: dict[str, Any] = {"value.scale": "none"}
"""What holds for an algorithm that lacks this setting."""


class Layout:
    """The names and shapes of an algorithm's weights, with the settings that they belong to."""

    def __init__(self, shapes: Shapes, settings: Mapping[str, Any]) -> None:
        self.shapes, self._settings = shapes, {**_VALUE_DEFAULTS, **UNSCALED, **settings}
        self._places = {name: found for name in shapes if (found := _IN_NETWORK.match(name))}
        with_heads = {found[1] for found in self._places.values() if found[2] == "heads"}
        self.networks = sorted(prefix for prefix in with_heads if not prefix.startswith(_OWN))
        """The prefix of each `Network`."""
        self._places = {name: at for name, at in self._places.items() if at[1] in self.networks}

    @property
    def value_kind(self) -> str:
        return str(self._settings["value.kind"])

    @property
    def value_units(self) -> list[Any]:
        """The settings that say what the outputs of a value head stand for."""
        keys = list(_VALUE_DEFAULTS)
        keys += ["value.min", "value.max"] if self.value_kind == "categorical" else ["value.scale"]
        keys += ["rescale_eps"] if self._settings["rescale_values"] else []
        return [self._settings.get(key) for key in keys]

    @property
    def other_modules(self) -> list[str]:
        """The names of the modules and single tensors outside the networks, such as `critics`."""
        return sorted({self._module_of(name) for name in self.shapes if name not in self._places})

    def under(self, module: str) -> Shapes:
        """Return the shapes of a module's weights, by what follows its name in theirs."""
        return {
            name.removeprefix(module): shape
            for name, shape in self.shapes.items()
            if f"{name}.".startswith(f"{module}.")
        }

    def children(self, module: str) -> list[str]:
        """Return the names of a module's children that have weights."""
        return sorted({rest.split(".")[1] for rest in self.under(module) if rest})

    def torso_of(self, network: str, head: str) -> str:
        """Return the name of the torso whose features a head reads."""
        is_shared = any(self.under(f"{network}{kind}.{SHARED}") for kind in ("torsos", "cores"))
        return SHARED if is_shared else head

    def describe(self, names: Collection[str]) -> list[str]:
        """Return the parts that these weights make up, in words such as "q head"."""
        is_included: dict[str, list[bool]] = {}
        for name in sorted(self.shapes):
            is_included.setdefault(self._words(name), []).append(name in names)
        return [
            part if all(flags) else f"part of {part}"
            for part, flags in is_included.items()
            if any(flags)
        ]

    def _words(self, name: str) -> str:
        if name not in self._places:
            return self._module_of(name)
        network, kind, owner = self._places[name].groups()
        words = "observation normaliser" if kind == "inputs" else f"{owner} {_WORDS[kind]}"
        return f"{words} of {network[:-1]}" if network and len(self.networks) > 1 else words

    def _module_of(self, name: str) -> str:
        """Return the outermost module of a weight that is not just a container of other parts."""
        containers, module = (_OWN, *self.networks), ""
        for step in name.split("."):
            module += f"{step}."
            if not any(container.startswith(module) for container in containers):
                break
        return module[:-1]
