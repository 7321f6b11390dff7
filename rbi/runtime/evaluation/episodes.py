"""A round: one whole episode in each of several environments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbi.envs.base import TimeStep
from rbi.envs.eval_envs import SeparateEnvs
from rbi.interfaces import PolicyOutput
from rbi.runtime.common.policy_runner import PolicyRunner


class EvalStep(NamedTuple):
    decision: PolicyOutput
    time_step: TimeStep
    playing: list[int]
    """The environments that took this step."""
    ended: list[int]


def run_episodes(
    envs: SeparateEnvs, agent: PolicyRunner, wanted: int, most_steps: int
) -> Iterator[EvalStep]:
    """In the first `wanted` of them. Taking the first episodes to end would favour short ones."""
    retired = np.arange(len(agent.score)) >= wanted
    while not retired.all():
        decision = agent.act()
        time_step = envs.step(decision.action, retired)
        agent.observe(decision.action, time_step)
        over = time_step.done | (agent.length >= most_steps)
        playing, ended = (np.flatnonzero(one).tolist() for one in (~retired, over & ~retired))
        yield EvalStep(decision, time_step, playing, ended)
        retired |= over
