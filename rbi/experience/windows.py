"""Rows to time-major steps, for the actor's first priorities and the learner's batches alike."""

from rbi.interfaces import OBSERVATION, Array, Arrays

PRIORITY = "priority"
"""A row's field that holds the first priority of the window that this row completes."""


def is_observation(name: str) -> bool:
    return name.partition("/")[0] == OBSERVATION


def gather_steps(columns: Arrays, rows: Array) -> dict[str, Array]:
    """The T steps [T, B, ...] that lie between consecutive `rows` [T + 1, B] of `columns`."""
    reached = rows[1:]
    steps = {
        name: column[reached]
        for name, column in columns.items()
        if name not in ("first", PRIORITY) and not is_observation(name)
    }
    return steps | {"valid": ~columns["first"][reached]}
