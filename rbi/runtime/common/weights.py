"""Weights as bytes, for the store and for snapshots, and back into a policy."""

import dataclasses

import numpy as np
import torch

from rbi.config.config import Config
from rbi.errors import RbiError
from rbi.interfaces import (
    EXPLORE,
    AlgorithmBuilder,
    Array,
    Arrays,
    Policy,
    Progress,
    Spaces,
    Tensors,
)
from rbi.runs.packing import Packed, pack
from rbi.runtime.system.devices import actor_hardware


def to_arrays(tree: Tensors) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tree.items()}


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def pack_weights(weights: Arrays, progress: Progress) -> bytes:
    return pack(weights, dataclasses.asdict(progress))


def load_weights(policy: Policy, packed: Packed) -> Progress:
    progress = Progress(**packed.values)
    policy.load(to_tensors(packed.arrays), progress)
    return progress


def loaded_policy(
    config: Config, spaces: Spaces, weights: Packed, mode: str | None, rng: np.random.Generator
) -> Policy:
    """A policy on the CPU in one of the evaluation modes, by default the first."""
    algorithm = config.build(spaces)
    if mode is not None and mode not in algorithm.eval_modes:
        modes = " or ".join(algorithm.eval_modes)
        raise RbiError(f"{config.algorithm} has no mode {mode!r}. Use {modes}.")
    return _loaded(config, algorithm, spaces, weights, mode or algorithm.eval_modes[0], rng)


def exploring_policy(
    config: Config, spaces: Spaces, weights: Packed, rng: np.random.Generator
) -> Policy:
    """A policy on the CPU, as an actor had it when these weights were new."""
    return _loaded(config, config.build(spaces), spaces, weights, EXPLORE, rng)


def _loaded(
    config: Config,
    algorithm: AlgorithmBuilder,
    spaces: Spaces,
    weights: Packed,
    mode: str,
    rng: np.random.Generator,
) -> Policy:
    with torch.random.fork_rng(devices=[]):  # Leaves the caller's random state alone.
        hardware = actor_hardware(config.run, spaces)
        policy = algorithm.policy(mode, hardware, rng)
    try:
        load_weights(policy, weights)
    except (RuntimeError, KeyError) as error:
        raise RbiError(
            f"These weights do not fit {config.algorithm} on {config.game}. They need the same "
            f"spaces and network, and an algorithm with the same heads. ({error})"
        ) from error
    return policy
