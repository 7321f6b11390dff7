"""What a goal environment would have paid, had its goal been another."""

from typing import Any

import gymnasium
import numpy as np

from rbi.envs.factory import make_gym_env
from rbi.envs.games import find_game
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import Array

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_TRIAL_STEPS = 10
_REMEDY = "See docs/how-to/environments.md, or set replay.hindsight to 0."
_NO_GOALS = (
    f"Hindsight needs a goal environment: a Dict observation whose {ACHIEVED} and {DESIRED} are "
    f"vectors of one shape, and a method compute_reward. {_REMEDY}"
)


class GoalRules:
    """An environment's `compute_reward`, and its `compute_terminated` if it has one.

    Goals are [N, D], flat as replay holds them.
    """

    def __init__(self, game_id: str, settings: EnvSettings) -> None:
        if find_game(game_id).is_atari:
            raise RbiError(_NO_GOALS)
        self._env = env = make_gym_env(game_id, settings)
        space = env.observation_space
        parts: dict[str, Any] = dict(space) if isinstance(space, gymnasium.spaces.Dict) else {}
        achieved, desired = (parts.get(name, space) for name in (ACHIEVED, DESIRED))
        if not (parts and _is_vector(achieved) and _is_vector(desired)):
            raise RbiError(_NO_GOALS)
        if achieved.shape != desired.shape or not env.has_wrapper_attr("compute_reward"):
            raise RbiError(_NO_GOALS)
        self._space, self._pays = achieved, env.get_wrapper_attr("compute_reward")
        can_end = env.has_wrapper_attr("compute_terminated")
        self._ends = env.get_wrapper_attr("compute_terminated") if can_end else None

    def reward(self, achieved: Array, desired: Array) -> Array:
        """[N]."""
        infos = np.array([{} for _ in achieved])
        reward = np.asarray(self._pays(*self._unflattened(achieved, desired), infos), np.float32)
        if reward.shape != (len(achieved),):
            raise RbiError(
                f"compute_reward gave the shape {reward.shape} for {len(achieved)} goals. Make it "
                "give a reward for each, such as by axis=-1 in a norm."
            )
        return reward

    def terminated(self, achieved: Array, desired: Array) -> Array:
        """[N], whether the goal ends the episode. Environments answer this for one at a time."""
        if self._ends is None:
            return np.zeros(len(achieved), bool)
        pairs = zip(*self._unflattened(achieved, desired), strict=True)
        return np.array([self._ends(*pair, {}) for pair in pairs], bool)

    def require_true_rewards(self) -> None:
        """A wrapper that changes the reward would set played and relabelled steps at odds."""
        self._env.reset(seed=0)
        self._env.action_space.seed(0)
        for _ in range(_TRIAL_STEPS):
            seen, paid, terminated, truncated, _ = self._env.step(self._env.action_space.sample())
            goals = (np.stack([np.ravel(seen[name])] * 2) for name in (ACHIEVED, DESIRED))
            try:
                computed = self.reward(*goals)
            except (KeyError, IndexError) as error:
                raise RbiError(
                    f"compute_reward failed with {error!r}. Replay keeps no `info`, so make it "
                    f"depend on the two goals alone. {_REMEDY}"
                ) from error
            if not np.allclose(computed, float(paid), atol=1e-4):
                raise RbiError(
                    f"A step paid {paid}, but compute_reward says {computed[0]} for its goals. "
                    f"Make the two agree. {_REMEDY}"
                )
            if terminated or truncated:
                self._env.reset()

    def close(self) -> None:
        self._env.close()

    def _unflattened(self, *goals: Array) -> list[Array]:
        return [goal.reshape(-1, *self._space.shape).astype(self._space.dtype) for goal in goals]


def _is_vector(space: Any) -> bool:
    """Whether replay holds its values as they are, but flat."""
    is_image = getattr(space, "dtype", None) == np.uint8 and len(space.shape) > 1
    return isinstance(space, gymnasium.spaces.Box | gymnasium.spaces.MultiBinary) and not is_image
