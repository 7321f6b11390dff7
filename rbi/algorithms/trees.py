"""Several sets of named tensors kept as one, and taken apart again."""

from torch import Tensor

from rbi.interfaces import Tree


def merge(**parts: Tree) -> dict[str, Tensor]:
    return {f"{part}.{name}": value for part, tree in parts.items() for name, value in tree.items()}


def part_of(tree: Tree, part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {name.removeprefix(prefix): v for name, v in tree.items() if name.startswith(prefix)}
