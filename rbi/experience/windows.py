"""Rows to time-major steps, for the actor's first priorities and the learner's batches alike."""

from typing import TypeAlias

from rbi.experience.blocks import PackedStacks
from rbi.experience.fields import PRIORITY, is_observation
from rbi.experience.ring import Ring
from rbi.interfaces import HIDDEN_STATE, Array, Arrays

Gathered: TypeAlias = dict[str, Array | PackedStacks]


def gather_steps(columns: Arrays, rows: Array) -> dict[str, Array]:
    """The T steps [T, B, ...] that lie between consecutive `rows` [T + 1, B] of `columns`."""
    reached = rows[1:]
    steps = {
        name: column[reached]
        for name, column in columns.items()
        if name not in ("first", PRIORITY, HIDDEN_STATE) and not is_observation(name)
    }
    return steps | {"valid": ~columns["first"][reached]}


def gather_observations(ring: Ring, rows: Array, stack: int) -> Gathered:
    """The stacked observations [..., *shape, stack] at `rows` [...]."""
    return {name: ring.stacked(name, rows, stack) for name in filter(is_observation, ring.specs)}


def gather_seen(ring: Ring, rows: Array, stack: int) -> Gathered:
    """All that the policy saw at consecutive `rows` [T, B], and its state before the first."""
    columns = ring.columns
    seen: Gathered = gather_observations(ring, rows, stack) | {
        "first": columns["first"][rows],
        "last_action": columns["action"][rows],
        "last_reward": columns["reward"][rows],
    }
    if HIDDEN_STATE in ring.specs:  # Like the action, it lies in the row that the step led to.
        seen[HIDDEN_STATE] = ring.at(HIDDEN_STATE, rows[1])
    return seen
