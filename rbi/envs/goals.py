"""The reward and termination functions of a goal environment, for hindsight replay (HER)."""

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


class GoalFunctions:
    """Calls an environment's `compute_reward`, and its `compute_terminated` if it has one.

    Goals are [N, D], flattened as the replay buffer stores them.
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
        self._space, self._compute_reward = achieved, env.get_wrapper_attr("compute_reward")
        can_terminate = env.has_wrapper_attr("compute_terminated")
        self._compute_terminated = (
            env.get_wrapper_attr("compute_terminated") if can_terminate else None
        )

    def reward(self, achieved: Array, desired: Array) -> Array:
        """Return the rewards [N] for achieving `achieved` [N, D] when the goal is `desired`."""
        infos = np.array([{} for _ in achieved])
        reward = np.asarray(
            self._compute_reward(*self._unflattened(achieved, desired), infos), np.float32
        )
        if reward.shape != (len(achieved),):
            raise RbiError(
                f"compute_reward gave the shape {reward.shape} for {len(achieved)} goals. Make it "
                "return one reward per goal, for example with axis=-1 in a norm."
            )
        return reward

    def terminated(self, achieved: Array, desired: Array) -> Array:
        """Return whether each pair of goals [N, D] ends the episode, as booleans [N].

        Environments compute this for one pair at a time.
        """
        if self._compute_terminated is None:
            return np.zeros(len(achieved), bool)
        pairs = zip(*self._unflattened(achieved, desired), strict=True)
        return np.array([self._compute_terminated(*pair, {}) for pair in pairs], bool)

    def require_consistent_rewards(self) -> None:
        """Take a few random steps, and check that their rewards agree with `compute_reward`.

        A wrapper that changes the reward would make real and relabelled steps inconsistent.
        """
        self._env.reset(seed=0)
        self._env.action_space.seed(0)
        for _ in range(_TRIAL_STEPS):
            obs, reward, terminated, truncated, _ = self._env.step(self._env.action_space.sample())
            goals = (np.stack([np.ravel(obs[name])] * 2) for name in (ACHIEVED, DESIRED))
            try:
                computed = self.reward(*goals)
            except (KeyError, IndexError) as error:
                raise RbiError(
                    f"compute_reward failed with {error!r}. The replay buffer keeps no `info`, so "
                    f"make it depend on the two goals alone. {_REMEDY}"
                ) from error
            if not np.allclose(computed, float(reward), atol=1e-4):
                raise RbiError(
                    f"A step's reward was {reward}, but compute_reward says {computed[0]} for its "
                    f"goals. Make the two agree. {_REMEDY}"
                )
            if terminated or truncated:
                self._env.reset()

    def close(self) -> None:
        self._env.close()

    def _unflattened(self, *goals: Array) -> list[Array]:
        return [goal.reshape(-1, *self._space.shape).astype(self._space.dtype) for goal in goals]


def _is_vector(space: Any) -> bool:
    """Return whether the replay buffer stores a space's values unchanged, apart from flattening."""
    is_image = getattr(space, "dtype", None) == np.uint8 and len(space.shape) > 1
    return isinstance(space, gymnasium.spaces.Box | gymnasium.spaces.MultiBinary) and not is_image
