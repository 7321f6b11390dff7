"""A round: one whole episode in each of several environments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbi.envs.base import Outcome
from rbi.envs.eval_envs import SeparateEnvs
from rbi.interfaces import Decision
from rbi.runtime.common.policy_runner import Agent


class Turn(NamedTuple):
    decision: Decision
    outcome: Outcome
    playing: list[int]
    """The environments that took this step."""
    ended: list[int]


def play_round(envs: SeparateEnvs, agent: Agent, wanted: int, most_steps: int) -> Iterator[Turn]:
    """In the first `wanted` of them. Taking the first episodes to end would favour short ones."""
    retired = np.arange(len(agent.score)) >= wanted
    while not retired.all():
        decision = agent.decide()
        outcome = envs.step(decision.action, retired)
        agent.observe(decision.action, outcome)
        over = outcome.done | (agent.length >= most_steps)
        playing, ended = (np.flatnonzero(one).tolist() for one in (~retired, over & ~retired))
        yield Turn(decision, outcome, playing, ended)
        retired |= over
