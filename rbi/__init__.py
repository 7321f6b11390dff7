"""A reinforcement-learning research harness: one learner, many actors, one machine.

The public API is the command line, the config keys and the names in `__all__`.
Every submodule is private and may change between releases.
"""

from rbi.errors import RbiError

__all__ = ["RbiError"]
