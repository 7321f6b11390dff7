"""Playing a fixed number of episodes with fixed weights."""

from collections.abc import Generator
from contextlib import closing

import numpy as np

from rbi.config.config import Config
from rbi.envs.eval_envs import SeparateEnvs
from rbi.envs.games import make_envs
from rbi.interfaces import Array, Arrays, Policy
from rbi.runs.packing import Packed
from rbi.runtime.common.messages import EpisodeResult
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.seeds import env_seeds, generator
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.evaluation.episodes import run_episodes


class Evaluator:
    """Plays one step at a time, so that its owner stays responsive.

    The seeds depend on `seed_key` alone, so the modes of one evaluation meet the same starts,
    whoever plays them.
    """

    def __init__(
        self, config: Config, weights: Packed, mode: str, seed_key: int, at_once: int = 16
    ) -> None:
        self.episodes: list[EpisodeResult] = []
        self._config, self._weights, self._mode = config, weights, mode
        self._rng = generator(config.seed, "evaluation", seed_key)
        self._steps = self._play(min(config.run.eval.episodes, at_once))

    def step(self) -> bool:
        """False once all episodes are played."""
        return next(self._steps, False)

    def close(self) -> None:
        self._steps.close()

    def _play(self, count: int) -> Generator[bool, None, None]:
        config, run = self._config, self._config.run
        game, settings = config.evaluation_game()
        with closing(SeparateEnvs(lambda: make_envs(game, 1, settings), count)) as envs:
            seeds = env_seeds(self._rng, run.eval.episodes + count)
            policy = loaded_policy(config, envs.spaces, self._weights, self._mode, self._rng)
            for start in range(0, run.eval.episodes, count):
                observation = envs.reset(seeds[start : start + count])
                agent = PolicyRunner(
                    policy, run.env.stack, envs.spaces.actions, np.ones(count), observation
                )
                yield from self._play_round(
                    envs, policy, agent, min(count, run.eval.episodes - start)
                )

    def _play_round(
        self, envs: SeparateEnvs, policy: Policy, agent: PolicyRunner, wanted: int
    ) -> Generator[bool, None, None]:
        played, history = {}, []
        most_steps = self._config.run.eval.max_frames
        for decision, time_step, _, ended in run_episodes(envs, agent, wanted, most_steps):
            history.append({"value": decision.info["value"].copy(), **time_step.step_fields()})
            for env in ended:
                steps = {name: np.array([one[name][env] for one in history]) for name in history[0]}
                played[env] = EpisodeResult(
                    float(agent.score[env]),
                    int(agent.length[env]),
                    not time_step.terminated[env],
                    float(steps["value"].mean()),
                    float(_returns(policy, steps).mean()),
                    time_step.info.get(env, {}),
                )
            yield True
        self.episodes += [played[env] for env in range(wanted)]


def _returns(policy: Policy, steps: Arrays) -> Array:
    """What followed each step [T] of an episode. Past a cut-off, the last estimate stands in."""
    rewards, discounts = (array.tolist() for array in policy.learnt_rewards(steps))
    returns = [float(steps["value"][-1])]
    for reward, discount in zip(reversed(rewards), reversed(discounts), strict=True):
        returns.append(reward + discount * returns[-1])
    return np.array(returns[:0:-1])
