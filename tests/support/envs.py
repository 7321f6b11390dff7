"""Environments of the kind that a user writes."""

import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Countdown(gymnasium.Env):
    """Pays 3 a step for 5 steps, and shows the steps taken."""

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


class ShortOrLong(Countdown):
    def reset(self, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 21])
        return result


class Raises(Countdown):
    def step(self, action):
        raise ZeroDivisionError("my own bug")


class HangsOnce(Countdown):
    def step(self, action):
        if not Path("hung").exists():
            Path("hung").touch()
            time.sleep(600)
        return super().step(action)


class NotANumber(Countdown):
    def step(self, action):
        return self.observation(), float("nan"), False, False, {}


class Continuous(Countdown):
    action_space = spaces.Box(-1, 1, (1,))


def timed_out():
    return gymnasium.wrappers.TimeLimit(Endless(), 5)
