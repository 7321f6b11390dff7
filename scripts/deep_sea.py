"""DeepSea (Osband et al. 2020), a test of exploration: scripts/deep_sea.py:DeepSea"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Cell = NDArray[np.float32]


class DeepSea(gymnasium.Env[Cell, Any]):
    """Descend a square grid from its top left corner, one row a step, moving left or right.

    Each move to the right costs 0.01/size, and making all of them pays 1. So the best return is
    0.99, and random play finds it once in 2**size episodes. Which action moves right differs from
    cell to cell, and is the same in every copy. The observation is the one-hot cell.
    """

    def __init__(self, size: int = 20) -> None:
        self._size, self._right = size, np.random.default_rng(0).integers(2, size=(size, size))
        self.observation_space = spaces.Box(0, 1, (size * size,))
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Cell, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[Cell, float, bool, bool, dict[str, Any]]:
        goes_right = bool(action == self._right[self._row, self._column])
        reward = goes_right * ((self._column == self._size - 1) - 0.01 / self._size)
        self._column = (
            min(self._column + 1, self._size - 1) if goes_right else max(self._column - 1, 0)
        )
        self._row += 1
        return self._observation(), reward, self._row == self._size, False, {}

    def _observation(self) -> Cell:
        grid = np.zeros((self._size, self._size), np.float32)
        if self._row < self._size:
            grid[self._row, self._column] = 1
        return grid.ravel()
