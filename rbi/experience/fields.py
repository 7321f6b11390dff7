"""Names of the row fields that the replay buffer itself interprets."""

from rbi.interfaces import MASK, OBSERVATION

PRIORITY = "priority"
"""The initial priority, computed by the actor, of the window whose last row this is."""


def is_observation(name: str) -> bool:
    """Return whether a field is an observation, a part of one, or the action mask."""
    return name.partition("/")[0] in (OBSERVATION, MASK)
