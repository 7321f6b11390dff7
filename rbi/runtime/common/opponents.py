"""Policies that play some of the agents in a game, and the choice of an evaluation's opponents."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rbi.config.config import Config
from rbi.envs.base import TimeStep
from rbi.envs.multi_agent.batch import MultiAgentEnvs, Turns
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.envs.multi_agent.opponents import FunctionOpponent, Opponent
from rbi.interfaces import Array, Policy, PolicyOutput
from rbi.runs.packing import Packed
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.weights import loaded_policy

OPPONENT_STEP = "opponent_step"
"""The key in an episode's info of the step of the snapshot that it was played against."""


class SavedOpponent(NamedTuple):
    """Weights to play against, with their config."""

    config: Config
    weights: Packed


class TurnRunner:
    """Runs a policy for whichever agents' turn it is. Each has its own frames and hidden state."""

    def __init__(self, policy: Policy, games: MultiAgentEnvs, stack: int, rank: Array) -> None:
        """`rank` [G * N] is each agent's exploration rank."""
        runner = PolicyRunner(policy, stack, games.spaces.actions, rank, games.blank())
        self.runner = runner.select(np.arange(len(rank)))  # A copy, whose arrays can be written.
        self._actions = games.spaces.actions.blank(len(rank))

    def observe(self, turns: Turns) -> None:
        """Take in what has followed these agents' last actions."""
        part, seen, done = self.runner.select(turns.rows), turns.observation, turns.done
        step = TimeStep(seen, seen, turns.reward, done, done, done, idle=turns.first)
        part.observe(self._actions[turns.rows], step)
        self.runner.assign(turns.rows, part)

    def act(self, rows: Array) -> PolicyOutput:
        """Choose the actions of the agents `rows` [K]."""
        output = (part := self.runner.select(rows)).act()
        self.runner.assign(rows, part)
        self._actions[rows] = output.action
        return output


class PolicyOpponent:
    """An `Opponent` that acts with a policy. `rank` [E] is the exploration rank in each game."""

    def __init__(
        self, policy: Policy, envs: OneAgentEnvs, stack: int, rank: Array, step: int | None = None
    ) -> None:
        envs.games.create(envs.count)
        self._runner = TurnRunner(policy, envs.games, stack, rank.repeat(len(envs.games.agents)))
        self.info: Mapping[str, float] = {} if step is None else {OPPONENT_STEP: step}

    def act(self, turns: Turns) -> Array:
        self._runner.observe(turns)
        return self._runner.act(turns.rows).action


def opponent_name(config: Config) -> str:
    """Return `eval.opponent`, with "auto" resolved."""
    name = config.run.eval.opponent
    return name if name != "auto" else "random" if config.run.self_play.enabled else "self"


def set_opponents(
    envs: object,
    config: Config,
    policy: Policy,
    rng: np.random.Generator,
    saved: Sequence[SavedOpponent] = (),
) -> None:
    """Have `saved` take turns as the opponent, or else `eval.opponent`. Each plays every side.

    It does nothing to the environments of a single agent.
    """
    if not isinstance(envs, OneAgentEnvs):
        return
    name, ranks, sides = opponent_name(config), np.ones(envs.count), len(envs.games.agents)
    opponents: list[Opponent] = [
        PolicyOpponent(
            loaded_policy(theirs, envs.spaces, weights, None, rng),
            envs,
            theirs.run.env.stack,
            ranks,
            weights.values["steps"],
        )
        for theirs, weights in saved
    ]
    if not saved and name == "self":
        opponents = [PolicyOpponent(policy, envs, config.run.env.stack, ranks)]
    elif not saved:
        opponents = [envs.random if name == "random" else FunctionOpponent(name, envs.games)]
    envs.choose_opponent = lambda number: opponents[number // sides % len(opponents)]
    envs.random_moves = config.run.eval.random_moves
