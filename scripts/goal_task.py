"""A sparse-reward goal task for hindsight replay: rbi train sac demo scripts/goal_task.py:Reach"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Point = NDArray[np.float32]
Observation = dict[str, Point]


class Reach(gymnasium.Env[Any, Point]):
    """Steer a point to a goal in a cube within 50 steps. The reward is 1 on arrival, else 0."""

    def __init__(self, dimensions: int = 6, tolerance: float = 0.15) -> None:
        self._tolerance, self._dimensions = tolerance, dimensions
        self.action_space = cube = spaces.Box(-1, 1, (dimensions,))
        self.observation_space = spaces.Dict(achieved_goal=cube, desired_goal=cube)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._point, self._goal = self.np_random.uniform(-1, 1, (2, self._dimensions)).astype("f4")
        self._steps = 0
        return self._observation(), {}

    def step(self, action: Point) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._point, self._steps = (self._point + 0.2 * action).clip(-1, 1), self._steps + 1
        reward = float(self.compute_reward(self._point, self._goal, {}))
        return self._observation(), reward, reward > 0, self._steps == 50, {}

    def compute_reward(self, achieved_goal: Point, desired_goal: Point, info: Any) -> Any:
        return 1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < self._tolerance)

    def compute_terminated(self, achieved_goal: Point, desired_goal: Point, info: Any) -> bool:
        return bool(self.compute_reward(achieved_goal, desired_goal, info))

    def _observation(self) -> Observation:
        return {"achieved_goal": self._point, "desired_goal": self._goal}
