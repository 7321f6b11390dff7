"""Fields of a row that have a meaning to replay itself."""

from rbi.interfaces import MASK, OBSERVATION

PRIORITY = "priority"
"""The first priority of the window that this row completes."""


def is_observation(name: str) -> bool:
    return name.partition("/")[0] in (OBSERVATION, MASK)
