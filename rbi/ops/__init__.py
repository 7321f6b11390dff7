"""Pure functions on tensors: returns, targets, losses and policy-improvement steps.

Nothing here has state or reads a config, so each can be tested against its paper alone.
"""

from rbi.ops.augmentation import random_crop
from rbi.ops.continuous import squashed_gaussian
from rbi.ops.distributional import ValueDistribution
from rbi.ops.returns import gae
from rbi.ops.values import of_action

__all__ = ["ValueDistribution", "gae", "of_action", "random_crop", "squashed_gaussian"]
