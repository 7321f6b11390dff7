"""The evaluator, which runs a fixed number of episodes with fixed weights."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np

from rbi.config.config import Config
from rbi.envs.eval_envs import EvalEnvs, make_eval_envs
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.interfaces import Array, Arrays, Policy
from rbi.runs.packing import Packed
from rbi.runtime.common.global_random import GlobalRandomState
from rbi.runtime.common.messages import POOL, EpisodeResult
from rbi.runtime.common.opponents import SavedOpponent, set_opponents
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.seeds import env_seeds, generator
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.evaluation.episodes import run_episodes

_SLICE_SECONDS = 0.005
"""Swapping the global generators takes as long as a quick step, so several steps share a swap."""


class Evaluator:
    """Runs `eval.episodes` episodes in one evaluation mode, and collects them in `episodes`.

    It advances a little per call, so that its owner stays responsive. Up to `num_envs` environments
    run side by side. Given the run's seed, their seeds depend only on `seed_key`. So all modes of
    one evaluation start from the same states, whichever process runs them.
    """

    def __init__(
        self,
        config: Config,
        weights: Packed,
        mode: str,
        seed_key: int,
        num_envs: int = 16,
        opponents: Sequence[SavedOpponent] = (),
    ) -> None:
        """`opponents` play a game's other agents, in place of `eval.opponent`."""
        self._opponents = opponents
        self.episodes: list[EpisodeResult] = []
        self.ended = self.steps = 0
        """The episodes that have ended, and the length so far of those that are being played."""
        self._config, self._weights, self._mode = config, weights, mode
        self._rng = generator(config.seed, "evaluation", seed_key)
        self._global_random = GlobalRandomState(self._rng.spawn(1)[0])
        self._steps = self._run(min(config.run.eval.episodes, num_envs))

    def step(self) -> bool:
        """Take one or more steps and return True, or return False once all episodes have ended."""
        deadline = time.monotonic() + _SLICE_SECONDS
        with self._global_random:
            return any(time.monotonic() > deadline for _ in self._steps)

    def close(self) -> None:
        self._steps.close()

    def _run(self, count: int) -> Generator[bool, None, None]:
        """Run all episodes, `count` at a time, and yield after every step."""
        config, run = self._config, self._config.run
        game_id, settings = config.evaluation_game()
        with closing(make_eval_envs(game_id, count, settings)) as envs:
            count = envs.count
            seeds = env_seeds(self._rng, run.eval.episodes + count)
            mode = None if self._mode == POOL and self._opponents else self._mode
            policy = loaded_policy(config, envs.spaces, self._weights, mode, self._rng)
            set_opponents(envs, config, policy, self._rng, self._opponents)
            if mode is None and isinstance(envs, OneAgentEnvs):
                envs.random_moves = max(envs.random_moves, 1)  # Or two policies repeat one game.
            for start in range(0, run.eval.episodes, count):
                observation = envs.reset(seeds[start : start + count])
                runner = PolicyRunner(
                    policy, run.env.stack, envs.spaces.actions, np.ones(count), observation
                )
                episodes = min(count, run.eval.episodes - start)
                yield from self._run_round(envs, policy, runner, episodes)

    def _run_round(
        self, envs: EvalEnvs, policy: Policy, runner: PolicyRunner, episodes: int
    ) -> Generator[bool, None, None]:
        """Run one episode in each of `episodes` environments, and add the results to `episodes`."""
        results, history = {}, []
        max_steps = self._config.run.eval.max_frames
        for output, time_step, _, ended in run_episodes(envs, runner, episodes, max_steps):
            value = output.info.get("value", np.full(envs.count, np.nan))
            history.append({"value": value.copy(), **time_step.step_fields()})
            for env in ended:
                steps = {
                    name: np.array([step[name][env] for step in history]) for name in history[0]
                }
                results[env] = EpisodeResult(
                    float(runner.score[env]),
                    int(runner.length[env]),
                    not time_step.terminated[env],
                    float(steps["value"].mean()),
                    float(_returns(policy, steps).mean()),
                    time_step.info.get(env, {}),
                )
            self.ended, self.steps = len(self.episodes) + len(results), len(history)
            yield True
        self.episodes += [results[env] for env in range(episodes)]


def _returns(policy: Policy, steps: Arrays) -> Array:
    """Return the discounted return [T] that followed each step of an episode.

    A truncated episode is bootstrapped from its last value estimate.
    """
    rewards, discounts = (array.tolist() for array in policy.learnt_rewards(steps))
    returns = [float(steps["value"][-1])]
    for reward, discount in zip(reversed(rewards), reversed(discounts), strict=True):
        returns.append(reward + discount * returns[-1])
    return np.array(returns[:0:-1])
