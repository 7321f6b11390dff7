"""Running exactly one episode in each of several environments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbi.envs.base import TimeStep
from rbi.envs.eval_envs import EvalEnvs
from rbi.interfaces import PolicyOutput
from rbi.runtime.common.policy_runner import PolicyRunner


class EvalStep(NamedTuple):
    """One step of all environments: the policy's output, and what followed."""

    output: PolicyOutput
    time_step: TimeStep
    active: list[int]
    """The indices of the environments that took this step."""
    ended: list[int]
    """The indices of those whose episode ended with it."""


def run_episodes(
    envs: EvalEnvs, runner: PolicyRunner, count: int, max_steps: int
) -> Iterator[EvalStep]:
    """Run one episode in each of the first `count` environments, and yield every step.

    An episode is truncated after `max_steps`. Each environment runs exactly one, because taking
    the first episodes to end would favour short ones.
    """
    finished = np.arange(len(runner.score)) >= count
    while not finished.all():
        output = runner.act()
        time_step = envs.step(output.action, finished)
        runner.observe(output.action, time_step)
        done = time_step.done | (runner.length >= max_steps)
        active = np.flatnonzero(~finished).tolist()
        ended = np.flatnonzero(done & ~finished).tolist()
        yield EvalStep(output, time_step, active, ended)
        finished |= done
