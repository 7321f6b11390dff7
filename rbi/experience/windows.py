"""Gathering rows into time-major arrays [T, B, ...].

The learner's batches and the actor's initial priorities both use these functions.
"""

from typing import TypeAlias, cast

import numpy as np

from rbi.experience.blocks import CompressedStacks
from rbi.experience.fields import PRIORITY, is_observation
from rbi.experience.ring import Ring
from rbi.interfaces import HIDDEN_STATE, Array, Arrays

CompressedBatch: TypeAlias = dict[str, Array | CompressedStacks]
"""A batch in which the frames may still be compressed."""


def joined(one: CompressedBatch, other: CompressedBatch) -> CompressedBatch:
    """Concatenate two batches with the same fields along their batch axis."""
    both: CompressedBatch = {}
    for name, values in one.items():
        if isinstance(values, CompressedStacks):
            both[name] = values.joined(cast(CompressedStacks, other[name]))
        else:
            has_time = values.ndim > 1 and name != HIDDEN_STATE
            both[name] = np.concatenate([values, cast(Array, other[name])], axis=int(has_time))
    return both


def gather_steps(columns: Arrays, rows: Array) -> dict[str, Array]:
    """Return the T steps [T, B, ...] between the consecutive `rows` [T + 1, B] of `columns`.

    A step is stored in the row that it leads to. `valid` [T, B] is false where that row starts an
    episode, and so holds no step.
    """
    next_rows = rows[1:]
    steps = {
        name: column[next_rows]
        for name, column in columns.items()
        if name not in ("first", PRIORITY, HIDDEN_STATE) and not is_observation(name)
    }
    return steps | {"valid": ~columns["first"][next_rows]}


def gather_observations(ring: Ring, rows: Array, stack: int) -> CompressedBatch:
    """Return the stacked observations [..., *shape, stack] at `rows` [...]."""
    return {name: ring.stacked(name, rows, stack) for name in filter(is_observation, ring.specs)}


def gather_policy_inputs(ring: Ring, rows: Array, stack: int) -> CompressedBatch:
    """Return the policy's inputs at consecutive `rows` [T, B], and its initial hidden state.

    The inputs are the stacked observations, `first`, `last_action` and `last_reward`.
    """
    columns = ring.columns
    inputs: CompressedBatch = gather_observations(ring, rows, stack) | {
        "first": columns["first"][rows],
        "last_action": columns["action"][rows],
        "last_reward": columns["reward"][rows],
    }
    if HIDDEN_STATE in ring.specs:  # Like the action, it lies in the row that the step led to.
        inputs[HIDDEN_STATE] = ring.at(HIDDEN_STATE, rows[1])
    return inputs


def gather_rollouts(ring: Ring, rows: Array, stack: int, multiple: int) -> CompressedBatch:
    """Return the steps and inputs at `rows` [T + 1, B], padded until `multiple` divides T."""
    padding = -(len(rows) - 1) % multiple
    rows = np.pad(rows, [(0, padding), (0, 0)], constant_values=ring.sentinel)
    return {**gather_steps(ring.columns, rows), **gather_policy_inputs(ring, rows, stack)}
