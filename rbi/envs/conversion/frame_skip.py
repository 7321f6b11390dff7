"""Action repeat for Gymnasium environments."""

from typing import Any

import gymnasium

from rbi.envs.conversion.steps import checked_flags, checked_rewards, unpack_step


class FrameSkip(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Repeats each action until `frames` steps have passed or the episode ends, and sums rewards.

    Gymnasium's MaxAndSkipObservation takes only a Box, and also blends the last two observations.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], frames: int) -> None:
        super().__init__(env)
        self._frames = frames

    def step(self, action: Any) -> Any:
        rewards = []
        for _ in range(self._frames):
            observation, reward, terminated, truncated, info = unpack_step(self.env.step(action))
            rewards.append(checked_rewards([reward]).item())
            if checked_flags([terminated], "terminated") | checked_flags([truncated], "truncated"):
                break
        return observation, sum(rewards), terminated, truncated, info
