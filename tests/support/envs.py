"""Environments of the kind that a user writes."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Countdown(gymnasium.Env):
    """Gives a reward of 3 on each of 5 steps. The observation is the number of steps taken."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2)
    length = 5

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation(), {}

    def step(self, action):
        self.steps += 1
        return self.observation(), 3.0, self.steps == self.length, False, {}

    def observation(self):
        return np.array([self.steps], np.float32)


class Endless(Countdown):
    length = None


class Wide(Countdown):
    observation_space = spaces.Box(0, 1000, (100_000,))

    def observation(self):
        return np.full(100_000, self.steps, np.float32)


class ShortOrLong(Countdown):
    def reset(self, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 21])
        return result


class Raises(Countdown):
    def step(self, action):
        raise ZeroDivisionError("my own bug")


class NotANumber(Countdown):
    def step(self, action):
        return self.observation(), float("nan"), False, False, {}


class Continuous(Countdown):
    action_space = spaces.Box(-1, 1, (1,))


def timed_out():
    return gymnasium.wrappers.TimeLimit(Endless(), 5)


class Cue(gymnasium.Env):
    """Shows one of two cues, then ten blanks, then rewards naming the cue with 1, or else -1."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.steps += 1
        if self.steps == 12:
            return 2, 1.0 if action == self.cue else -1.0, True, False, {}
        return 3 if self.steps == 11 else 2, 0.0, False, False, {}


class Masked(gymnasium.Env):
    """Raises on a masked action. Its observation has an image, a discrete part and a vector."""

    def __init__(self, offer="info", parts=None, length=6):
        self.offer, self.length = offer, length
        self.action_space = spaces.MultiDiscrete(parts) if parts else spaces.Discrete(5, start=1)
        self.sizes = parts or [5]
        observed = {
            "camera": spaces.Box(0, 255, (3, 12, 12), np.uint8),
            "room.number": spaces.Discrete(3),
            "position": spaces.Box(-1, 1, (2,)),
        }
        mask = {"action_mask": spaces.MultiBinary(sum(self.sizes))} if offer == "key" else {}
        self.observation_space = spaces.Dict(observed | mask)
        if offer == "method":
            self.action_masks = lambda: self.mask

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        chosen = np.atleast_1d(action - self.action_space.start)
        assert self.mask[np.cumsum([0, *self.sizes[:-1]]) + chosen].all(), "a masked action"
        self.steps += 1
        observation, info = self.observe(is_over=self.steps == self.length)
        return observation, 1.0, self.steps == self.length, False, info | {"moves": self.steps}

    def observe(self, is_over=False):
        parts = [self.np_random.permutation(size) < 2 * (not is_over) for size in self.sizes]
        self.mask, observation = np.concatenate(parts), self.observation_space.sample()
        if self.offer == "key":
            observation["action_mask"] = self.mask.astype(np.int8)
        return observation, {"action_mask": self.mask} if self.offer == "info" else {}


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def countdown(length=5):
    env = Countdown()
    env.length = length
    return env


class Doors(gymnasium.Env):
    """Action i gives reward i and ends the episode. With `endless`, the episode continues."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, endless=False):
        self._endless = endless

    def reset(self, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action), not self._endless, False, {}


class Unbounded(Countdown):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class Levels(Countdown):
    """An episode has `level` steps, as that was at its reset, so its score is three times that."""

    level = 5

    def reset(self, seed=None, options=None):
        self.length = self.level
        return super().reset(seed=seed)

    @property
    def read_only(self):
        return 0


def batched_levels(num_envs, seed):
    """A simulator that is seeded by making it anew."""
    levels = [lambda: gymnasium.wrappers.TimeLimit(Levels(), 100)] * num_envs
    return gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.vector.SyncVectorEnv(levels))
