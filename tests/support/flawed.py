"""Small environments that each differ from a sound one in one way that users' environments do."""

import logging
import random

import gymnasium
import numpy as np
from gymnasium import spaces


class Sound(gymnasium.Env):
    """Five steps that pay 1 each."""

    observation_space = spaces.Box(0, 5, (2,), np.float32)
    action_space = spaces.Discrete(2)
    length = 5

    def observe(self):
        return np.array([self.time, 0], np.float32)

    def reward(self):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.reward(), self.time >= self.length, False, {}


def variant(**members):
    return type("Variant", (Sound,), members)


SCREEN = spaces.Box(0, 255, (40, 40, 3), np.uint8)
FractionsAsBytes = variant(observation_space=SCREEN, observe=lambda _: np.full(SCREEN.shape, 0.1))
BytesAsFractions = variant(
    observation_space=spaces.Box(0, 1, SCREEN.shape), observe=lambda _: np.full(SCREEN.shape, 200)
)
ChoiceBelowRange = variant(observation_space=spaces.Discrete(3), observe=lambda e: 2 - e.time * 3)
MissingKey = variant(observation_space=spaces.Dict(a=spaces.Discrete(2)), observe=lambda _: {})
WrongShape = variant(observe=lambda _: np.zeros(3))
NoObservation = variant(observe=lambda _: None)
FourResults = variant(step=lambda e, _: (e.observe(), 1.0, True, {}))
NoResetInfo = variant(reset=lambda *_, **__: np.zeros(2))
NoStepInfo = variant(step=lambda e, _: (e.observe(), 1.0, True, False, None))
RewardForFlag = variant(step=lambda e, _: (e.observe(), False, 0.5, False, {}))
RewardInAnArray = variant(reward=lambda e: np.ones(1) if e.time % 2 else 1)
TwoRewards = variant(reward=lambda _: np.ones(2))
NoReward = variant(reward=lambda _: None)
Straying = variant(observe=lambda e: np.array([5.001, -0.001]))
Endless = variant(length=10**9, observe=lambda _: np.zeros(2))
TwelveChannelsFirst = variant(
    observation_space=spaces.Box(0, 255, (12, 48, 48), np.uint8),
    observe=lambda e: np.full((12, 48, 48), e.time, np.uint8),
)
Colours = variant(observation_space=SCREEN, observe=lambda _: np.full(SCREEN.shape, [255, 0, 100]))
Symbols = variant(
    observation_space=spaces.Box(0, 255, (5, 5, 3), np.uint8),
    observe=lambda e: np.full((5, 5, 3), 1 + e.time, np.uint8),
)
TinyImage, MiddlingImage = (
    variant(observation_space=space, observe=lambda _, space=space: space.high)
    for space in (spaces.Box(0, 255, (side, side, 3), np.uint8) for side in (4, 17))
)


class Words(spaces.Space):
    pass


SpaceOfItsOwn = variant(
    observation_space=spaces.Dict({"place": spaces.Discrete(6), "order": Words()}),
    observe=lambda e: {"place": e.time, "order": "go on"},
)


class GlobalDice(Sound):
    def reward(self):
        import torch

        return np.random.random() + random.random() + torch.rand(()).item()


class OneBuffer(Sound):
    """Every instance writes its observation into the same array."""

    buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = self.time, self.np_random.random()
        return self.buffer


class ClockDice(Sound):
    def reward(self):
        return np.random.default_rng().random()


def with_root_logger():
    logging.basicConfig()
    return Sound()
