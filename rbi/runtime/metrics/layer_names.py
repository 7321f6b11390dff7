"""Readable names for a network's weights, such as `encoder/conv2/bias`."""

import re
from collections import defaultdict
from collections.abc import Mapping

_KINDS = {1: "norm", 2: "dense", 3: "dense", 4: "conv"}
"""The kind of a layer, by the number of its weight's axes. A batched layer has one more."""
_RENAMINGS = (
    (r"\.parametrizations\.weight\.original$", ".weight"),
    (r"^network\.", ""),
    (r"torsos\.shared\b", "encoder"),
    (r"torsos\.(\w+)", r"\1_encoder"),
    (r"cores\.shared\.lstm", "lstm"),
    (r"cores\.(\w+)\.lstm", r"\1_lstm"),
    (r"heads\.(\w+)", r"\1_head"),
    (r"inputs\.0\.moments", "normaliser"),
    (r"inputs\.(\d+)\.moments", r"normaliser_\1"),
    (r"\.parts\.0\b|\.(hidden|layers|body)\b", ""),
    (r"\.parts\.(\d+)", r".part_\1"),
)


def readable_names(axes: Mapping[str, int]) -> dict[str, str]:
    """Return a name for each tensor of a state dict, given each one's number of axes.

    The layers of each kind are numbered from 1 within their part of the network.
    """
    axes_of = {re.sub(*_RENAMINGS[0], name): count for name, count in axes.items()}
    layers: dict[tuple[str, str], list[str]] = defaultdict(list)
    names: dict[str, str] = {}
    for name in axes:
        layer, _, tensor = re.sub(*_RENAMINGS[0], name).rpartition(".")
        place = layer
        for pattern, replacement in _RENAMINGS:
            place = re.sub(pattern, replacement, place)
        owner = re.sub(r"(\.\d+)+$" if "encoder" in place else r"\.\d+$", "", place)
        if owner != place and (kind := _KINDS.get(axes_of.get(f"{layer}.weight", 0))):
            seen = layers[owner, kind]
            seen += [layer] if layer not in seen else []
            place = f"{owner}.{kind}{seen.index(layer) + 1}"
        readable = f"{place}.{tensor}".strip(".").replace(".", "/")
        names[name] = name if readable in names.values() else readable
    return names
