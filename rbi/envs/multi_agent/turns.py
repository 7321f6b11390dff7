"""Reads both of PettingZoo's interfaces as one sequence of turns."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium

from rbi.envs.conversion.steps import unpack_reset, unpack_step
from rbi.errors import RbiError

_CHECK = "Check it with pettingzoo.test.api_test or parallel_api_test."


class Turn(NamedTuple):
    """What an agent is given when it has to act, or when it leaves the game."""

    agent: Hashable
    observation: Any
    reward: Any
    """The sum of its rewards since it last acted."""
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def done(self) -> bool:
        return bool(self.terminated or self.truncated)


def is_pettingzoo(env: object) -> bool:
    """Return whether `env` is a PettingZoo environment, without importing that package."""
    package = sys.modules.get("pettingzoo")
    return package is not None and isinstance(env, package.AECEnv | package.ParallelEnv)


def agent_spaces(env: Any) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
    """Return the observation and action spaces of a single agent, or those that all agents have."""
    if not is_pettingzoo(env):
        return env.observation_space, env.action_space
    if not (agents := getattr(env, "possible_agents", None)):
        raise RbiError("This game has no possible_agents. List every agent that may appear there.")
    for kind in ("observation", "action"):
        space_of = getattr(env, f"{kind}_space")
        for agent in agents:
            if space_of(agent) != space_of(agents[0]):
                raise RbiError(
                    f"All agents share one policy, so they need equal spaces. But the {kind} space "
                    f"of {agents[0]!r} is {space_of(agents[0])!s:.200}, and that of {agent!r} is "
                    f"{space_of(agent)!s:.200}. Pad them to one size, with a wrapper such as "
                    f"SuperSuit's pad_{kind}{'s' if kind == 'observation' else '_space'}_v0."
                )
    return env.observation_space(agents[0]), env.action_space(agents[0])


class TurnReader:
    """Steps one PettingZoo environment, and yields the turns that follow.

    An environment may reuse its arrays, so read each turn before taking the next. A game is
    truncated when an agent would exceed `max_steps`.
    """

    def __init__(self, env: Any, max_steps: int) -> None:
        self.env, self._max_steps = env, max_steps
        self._is_parallel = isinstance(env, sys.modules["pettingzoo"].ParallelEnv)
        self.steps = Counter[Hashable]()
        """How often each agent has acted in this game."""
        self.is_over = True
        self._playing, self._left = set[Hashable](), set[Hashable]()

    def reset(self, seed: int | None) -> Iterator[Turn]:
        """Start a game."""
        self.steps, self._playing, self._left, self.is_over = Counter(), set(), set(), False
        result = self.env.reset(seed=seed)
        if not self.env.agents:
            raise RbiError(f"This game has no agents after a reset. {_CHECK}")
        if not self._is_parallel:
            return self._checked(self._next_turns())
        observations, infos = unpack_reset(result)
        return self._checked(self._joint_turns({}, observations, {}, {}, {}, infos))

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[Turn]:
        """Take the action of every agent whose turn it is."""
        self.steps.update(actions.keys())
        if self._is_parallel:
            return self._checked(self._joint_turns(actions, *unpack_step(self.env.step(actions))))
        self.env.step(*actions.values())
        return self._checked(self._next_turns())

    def _next_turns(self) -> Iterator[Turn]:
        """Yield the agents that leave a turn-based game, and then the one that has to act."""
        env = self.env
        while env.agents:
            turn = Turn(env.agent_selection, *env.last())
            if not turn.done and self.steps[turn.agent] >= self._max_steps:
                for agent in env.agents:
                    reward, terminated = env._cumulative_rewards[agent], env.terminations[agent]
                    yield Turn(
                        agent, env.observe(agent), reward, terminated, True, env.infos[agent]
                    )
                break
            yield turn
            if not turn.done:
                return
            env.step(None)
        self.is_over = True

    def _joint_turns(self, acted: Mapping[Hashable, Any], *results: Any) -> Iterator[Turn]:
        """Yield the agents of a parallel game that have acted, and those that have joined."""
        observations, rewards, terminations, truncations, infos = results
        is_cut_off, self.is_over = max(self.steps.values(), default=0) >= self._max_steps, True
        for agent in dict.fromkeys([*acted, *self.env.agents]):
            if agent not in observations:
                raise RbiError(f"The game gave no observation for its agent {agent!r}. {_CHECK}")
            flags = terminations.get(agent, False), truncations.get(agent, False) or is_cut_off
            turn = Turn(
                agent, observations[agent], rewards.get(agent, 0), *flags, infos.get(agent, {})
            )
            self.is_over &= turn.done
            yield turn

    def _checked(self, turns: Iterator[Turn]) -> Iterator[Turn]:
        """Pass the turns on, unless an agent's episode would be mixed up with another."""
        for turn in turns:
            if turn.agent in self._left:
                raise RbiError(f"The agent {turn.agent!r} is back after it left the game. {_CHECK}")
            self._playing.add(turn.agent)
            if turn.done:
                self._playing.remove(turn.agent)
                self._left.add(turn.agent)
            yield turn
        if lost := self._playing.difference(self.env.agents):
            raise RbiError(
                f"The agent {lost.pop()!r} left the game, but was neither terminated nor "
                f"truncated, so its last reward is unknown. {_CHECK}"
            )
