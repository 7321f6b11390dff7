"""Algorithms and encoders of the kind that a user writes, some of them wrong."""

import math

import torch
from torch import nn

import rbi


def tower(shape, width=8):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.Tanh())


def flat(shape):
    return nn.Flatten(0)


class Doubled(rbi.Algorithm):
    class Settings:
        factor: float = 2.0

    def loss(self, steps):
        return {"loss": self.settings.factor * steps.loss, "action": steps.action}


class DoubledPpo(Doubled):
    base = "ppo"


class Stubborn(rbi.Algorithm):
    """Always chooses the last action."""

    def policy(self, outputs, chances, explores):
        return torch.eye(chances.shape[-1])[-1].expand_as(chances)


class StubbornPpo(Stubborn):
    base = "ppo"


class Averaged(rbi.Algorithm):
    def loss(self, steps):
        return steps.loss.mean()


class Detached(rbi.Algorithm):
    def loss(self, steps):
        return steps.loss.detach()


class Logits(rbi.Algorithm):
    def policy(self, outputs, chances, explores):
        return outputs["q"] - 100


class Baseless(rbi.Algorithm):
    base = "sarsa"


class Clashing(rbi.Algorithm):
    class Settings:
        discount: float = 0.5


class Untyped(rbi.Algorithm):
    class Settings:
        factor = 2


class SecondQ(rbi.Algorithm):
    def heads(self, actions):
        return {"q": actions}


class Misspelt(rbi.Algorithm):
    defaults = {"n_stepp": 3}  # noqa: RUF012


class Tripled(rbi.Algorithm):
    base = "sac"
    defaults = {"steps": 77}  # noqa: RUF012

    def loss(self, steps):
        return 3 * steps.loss


class DoubledCritics(Doubled):
    base = "ddpg"

    def loss(self, steps):
        return self.settings.factor * steps.loss


class Prioritised(rbi.Algorithm):
    def loss(self, steps):
        return {"loss": steps.loss, "priority": 0 * steps.loss - 7}


class PrioritisedCritics(Prioritised):
    base = "ddpg"
