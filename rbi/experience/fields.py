"""Names of the row fields that the replay buffer and data sets give a meaning."""

from rbi.interfaces import MASK, OBSERVATION

PRIORITY = "priority"
"""The initial priority, computed by the actor, of the window whose last row this is."""
POLICY = "pi"
"""The probabilities [A] that a policy gave the joint actions, if it stores them."""
BEHAVIOUR_LOG_PROB = "behaviour_log_prob"
"""In a data set that has it: the log-probability with which the step's action was taken."""


def is_observation(name: str) -> bool:
    """Return whether a field is an observation, a part of one, or the action mask."""
    return name.partition("/")[0] in (OBSERVATION, MASK)
