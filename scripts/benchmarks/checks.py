"""The benchmark of what the checks on each step cost an actor."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks.figures import Figure, interleaved, rate
from benchmarks.peers import Peers
from benchmarks.vector import GAME, actor_rate
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.conversion.steps import checked_flags, checked_rewards, unpack_step
from rbi.envs.games import make_single_env
from rbi.envs.settings import EnvSettings
from rbi.runtime.system.devices import torch_threads

_ENVS = 16


def checks(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Time the checks on CartPole, whose cheap steps make them weigh the most.

    Their cost is that of converting a step's results with them, less that of converting without.
    """
    env = make_single_env(GAME, EnvSettings())
    env.reset(seed=0)
    results, codec = [env.step(0)] * _ENVS, ObservationCodec(env.observation_space, EnvSettings())

    def checked() -> Any:
        observations, rewards, terminated, truncated, _ = zip(
            *map(unpack_step, results), strict=True
        )
        flags = checked_flags(terminated, "terminated"), checked_flags(truncated, "truncated")
        return codec.encode(observations), checked_rewards(rewards), flags

    def unchecked() -> Any:
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        flags = np.array(terminated, bool), np.array(truncated, bool)
        copies = [np.array(one, np.float32) for one in observations]
        return np.array(copies), np.array(rewards, np.float32), flags

    with ExitStack() as stack:
        stack.enter_context(torch_threads(1))
        candidates = {"checked": rate(checked, _ENVS), "unchecked": rate(unchecked, _ENVS)}
        candidates["actor"] = actor_rate("ape", _ENVS, False, stack)
        with_checks, without, actor = map(np.array, interleaved(candidates, rounds).values())
    percent = 100 * actor * (1 / with_checks - 1 / without)
    detail = f"{np.median(actor):,.0f} steps/s"
    yield Figure("Checks, % of an actor's time on CartPole", "", list(percent), 2, detail, True)
