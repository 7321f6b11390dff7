"""Playing a fixed number of episodes with fixed weights."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from rbi.config.config import Config
from rbi.envs.games import make_envs
from rbi.envs.separate import SeparateEnvs
from rbi.runs.packing import Packed
from rbi.runtime.agent import Agent
from rbi.runtime.hardware import player_hardware
from rbi.runtime.seeds import env_seeds, generator
from rbi.runtime.weights import load_weights

_MOST_ENVIRONMENTS = 16


class Played(NamedTuple):
    score: float
    length: int
    capped: bool
    info: dict[str, float]


class Evaluator:
    """Plays one step at a time, so that its owner stays responsive.

    Each environment plays exactly one episode of a round: taking the first episodes to finish
    would favour short ones. The seeds depend on `occasion` alone, so the modes of one evaluation
    meet the same starts, whoever plays them.
    """

    def __init__(self, config: Config, weights: Packed, mode: str, occasion: int) -> None:
        self.episodes: list[Played] = []
        self._config, self._weights, self._mode = config, weights, mode
        self._rng = generator(config.seed, "evaluation", occasion)
        self._steps = self._play()

    def step(self) -> bool:
        """False once all episodes are played."""
        return next(self._steps, False)

    def close(self) -> None:
        self._steps.close()

    def _play(self) -> Generator[bool, None, None]:
        config, run = self._config, self._config.run
        game, settings = config.evaluation_game()
        count = min(run.eval.episodes, _MOST_ENVIRONMENTS)
        with closing(SeparateEnvs(lambda: make_envs(game, 1, settings), count)) as envs:
            seeds = env_seeds(self._rng, run.eval.episodes + count)
            with torch.random.fork_rng(devices=[]):  # Leaves a learner's random state alone.
                hardware = player_hardware(run, envs.spaces)
                policy = config.build(envs.spaces).policy(self._mode, hardware, self._rng)
            load_weights(policy, self._weights)
            for start in range(0, run.eval.episodes, count):
                observation = envs.reset(seeds[start : start + count])
                agent = Agent(
                    policy, run.env.stack, envs.spaces.actions, np.ones(count), observation
                )
                yield from self._play_round(envs, agent, min(count, run.eval.episodes - start))

    def _play_round(
        self, envs: SeparateEnvs, agent: Agent, wanted: int
    ) -> Generator[bool, None, None]:
        retired = np.arange(len(agent.score)) >= wanted
        played = {}
        while not retired.all():
            action = agent.decide().action
            outcome = envs.step(action, retired)
            agent.observe(action, outcome)
            over = outcome.done | (agent.length >= self._config.run.eval.max_frames)
            for env in np.flatnonzero(over & ~retired).tolist():
                score, length = float(agent.score[env]), int(agent.length[env])
                played[env] = Played(
                    score, length, not outcome.terminated[env], outcome.info.get(env, {})
                )
            retired |= over
            yield True
        self.episodes += [played[env] for env in range(wanted)]
