"""Four small tasks whose rewards are multiplied by `factor`: scripts/scaled_rewards.py:cartpole"""

from typing import Any

import gymnasium
from gymnasium.wrappers import TransformReward

Env = gymnasium.Env[Any, Any]


def cartpole(factor: float = 1.0) -> Env:
    return _scaled("CartPole-v1", factor)


def pendulum(factor: float = 1.0) -> Env:
    return _scaled("Pendulum-v1", factor)


def taxi(factor: float = 1.0) -> Env:
    return _scaled("Taxi-v4", factor)


def inverted_pendulum(factor: float = 1.0) -> Env:
    """Needs the extra `mujoco`."""
    return _scaled("InvertedPendulum-v5", factor)


def _scaled(name: str, factor: float) -> Env:
    return TransformReward(gymnasium.make(name), lambda reward: factor * float(reward))
