"""Playing a fixed number of episodes with fixed weights."""

import dataclasses
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from rbi.config.config import Config
from rbi.envs.games import make_envs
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
        run, rng = self._config.run, self._rng
        rounds = -(-run.eval.episodes // _MOST_ENVIRONMENTS)
        count = -(-run.eval.episodes // rounds)
        seeds = env_seeds(rng, rounds * count).reshape(rounds, count)
        settings = dataclasses.replace(run.env, max_frames=run.eval.max_frames)
        with closing(make_envs(self._config.game, count, settings)) as envs:
            with torch.random.fork_rng(devices=[]):  # Leaves a learner's random state alone.
                hardware = player_hardware(run, envs.spaces)
                policy = self._config.build(envs.spaces).policy(self._mode, hardware, rng)
            load_weights(policy, self._weights)
            for round_seeds in seeds:
                agent = Agent(policy, run.env.stack, np.ones(count), envs.reset(round_seeds))
                wanted = min(count, run.eval.episodes - len(self.episodes))
                played: dict[int, Played] = {}
                while len(played) < wanted:
                    action = agent.decide().action
                    outcome = envs.step(action)
                    agent.observe(action, outcome)
                    over = outcome.done | (agent.length >= run.eval.max_frames)
                    for env in np.flatnonzero(over[:wanted]).tolist():
                        score, length = float(agent.score[env]), int(agent.length[env])
                        played.setdefault(env, Played(score, length, not outcome.terminated[env]))
                    yield True
                self.episodes += [played[env] for env in range(wanted)]
