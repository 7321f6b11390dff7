"""Weights as bytes, for the store and for snapshots."""

import dataclasses

import torch

from rbi.interfaces import Array, Arrays, Policy, Progress, Tree
from rbi.runs.packing import Packed, pack


def to_arrays(tree: Tree) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tree.items()}


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def pack_weights(weights: Tree, progress: Progress) -> bytes:
    return pack(to_arrays(weights), dataclasses.asdict(progress))


def load_weights(policy: Policy, packed: Packed) -> Progress:
    progress = Progress(**packed.values)
    policy.load(to_tensors(packed.arrays), progress)
    return progress
