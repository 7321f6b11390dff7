"""Serialising a policy's weights, for the store and for snapshots, and loading them again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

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
from rbi.settings import CURRICULUM

OPPONENT = "__opponent__"
"""Published weights may bring a snapshot to play against: its step, and its bytes as an array."""


def to_arrays(tensors: Tensors) -> dict[str, Array]:
    """Convert named tensors to numpy arrays on the CPU."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    """Convert named numpy arrays to tensors that share their memory."""
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def pack_weights(
    weights: Arrays,
    progress: Progress,
    curriculum: Mapping[str, Any],
    opponent: tuple[int, bytes] | None = None,
) -> bytes:
    """Serialise weights with the run's progress and curriculum, and an opponent's step and file."""
    values = dataclasses.asdict(progress)
    if opponent:
        values[OPPONENT], snapshot = opponent
        weights = {**weights, OPPONENT: np.frombuffer(snapshot, np.uint8)}
    return pack(weights, values | {CURRICULUM: curriculum} if curriculum else values)


def load_weights(policy: Policy, packed: Packed) -> Progress:
    """Load unpacked weights into a policy, and return the progress that came with them."""
    values = {key: v for key, v in packed.values.items() if key not in (CURRICULUM, OPPONENT)}
    arrays = {name: array for name, array in packed.arrays.items() if name != OPPONENT}
    policy.load(to_tensors(arrays), progress := Progress(**values))
    return progress


def loaded_policy(
    config: Config, spaces: Spaces, weights: Packed, mode: str | None, rng: np.random.Generator
) -> Policy:
    """Build a CPU policy with these weights, in an evaluation mode (by default the first)."""
    algorithm = config.build(spaces)
    if mode is not None and mode not in algorithm.eval_modes:
        modes = " or ".join(algorithm.eval_modes)
        raise RbiError(f"{config.algorithm} has no mode {mode!r}. Use {modes}.")
    return _build_and_load(config, algorithm, spaces, weights, mode or algorithm.eval_modes[0], rng)


def exploring_policy(
    config: Config, spaces: Spaces, weights: Packed, rng: np.random.Generator
) -> Policy:
    """Build a CPU policy that explores as an actor did when these weights were new."""
    return _build_and_load(config, config.build(spaces), spaces, weights, EXPLORE, rng)


def _build_and_load(
    config: Config,
    algorithm: AlgorithmBuilder,
    spaces: Spaces,
    weights: Packed,
    mode: str,
    rng: np.random.Generator,
) -> Policy:
    """Build a policy in `mode` and load the weights, with a clear error if they do not fit."""
    with torch.random.fork_rng(devices=[]):  # Leaves the caller's random state alone.
        hardware = actor_hardware(config, spaces)
        policy = algorithm.policy(mode, hardware, rng)
    try:
        load_weights(policy, weights)
    except (RuntimeError, KeyError) as error:
        raise RbiError(
            f"These weights do not fit {config.algorithm} on {config.game}. They need the same "
            f"spaces and network, and an algorithm with the same heads. ({error})"
        ) from error
    return policy
