"""The policy that thin clients with equal settings share, so that they act in one batch."""

import numpy as np

from rbi.config.config import Config
from rbi.interfaces import EXPLORE, Spaces
from rbi.runs.packing import Packed
from rbi.runtime.common.weights import load_weights
from rbi.runtime.system.devices import actor_hardware


class SharedPolicy:
    """An exploring policy, which loads each version of the weights once for all its clients."""

    def __init__(self, config: Config, spaces: Spaces, rng: np.random.Generator) -> None:
        algorithm = config.build(spaces)
        self.batch_spec = algorithm.batch_spec
        self.policy = algorithm.policy(EXPLORE, actor_hardware(config, spaces), rng)
        self._loaded: Packed | None = None
        self._updates = 0

    def load(self, weights: Packed) -> int:
        """Act with these weights from now on, and return the updates that they have had."""
        if weights is not self._loaded:
            self._loaded, self._updates = weights, load_weights(self.policy, weights).updates
        return self._updates
