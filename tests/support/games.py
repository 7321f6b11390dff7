"""PettingZoo games whose every move and reward is scripted, and opponents, as a user writes them.

An observation is 10 times the number of moves made, plus the agent's index. The mask allows only
the action whose number is that of the move.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class _Scripted:
    possible_agents = ("a", "b", "c")
    metadata, render_mode = {"name": "scripted"}, None

    def observation_space(self, agent):
        return spaces.Box(0, 100, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(7)

    def observe(self, agent):
        return np.float32([10 * self.moves + self.possible_agents.index(agent)])

    def info(self):
        return {"action_mask": np.int8(np.arange(7) == self.moves)}


class InTurns(_Scripted, AECEnv):
    """`c` is paid before it acts, `b` leaves in another's turn, and `a` acts twice in a row."""

    # Who moves, the rewards for that move, and who leaves after it.
    script = (
        ("a", {"a": 1, "c": 100}, ""),
        ("b", {"a": 2, "b": 10}, ""),
        ("c", {"a": 4, "b": 20, "c": 200}, "b"),
        ("a", {"c": 400}, ""),
        ("a", {"a": 8}, ""),
        ("c", {"a": -16, "c": 800}, "ac"),
    )

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list(self.possible_agents), 0, "a"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = dict.fromkeys(self.agents, self.info())

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        mover, rewards, leaving = self.script[self.moves]
        assert (mover, action) == (self.agent_selection, self.moves)
        self.moves += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: rewards.get(agent, 0) for agent in self.agents}
        self._accumulate_rewards()
        self.terminations |= dict.fromkeys(leaving, True)
        self.infos = dict.fromkeys(self.agents, self.info())
        self.agent_selection = self.script[self.moves % len(self.script)][0]
        self._deads_step_first()


class AtOnce(_Scripted, ParallelEnv):
    """`b` leaves as `c` joins, and then time runs out."""

    # The rewards, who is terminated, who is truncated, and who joins.
    script = (
        ({"a": 1, "b": 10}, "", "", ""),
        ({"a": 2, "b": 20}, "b", "", "c"),
        ({"a": 4, "c": 100}, "", "ac", ""),
    )

    def reset(self, seed=None, options=None):
        self.agents, self.moves = ["a", "b"], 0
        return {a: self.observe(a) for a in self.agents}, dict.fromkeys(self.agents, self.info())

    def step(self, actions):
        assert actions == dict.fromkeys(self.agents, self.moves)
        rewards, terminated, truncated, joining = self.script[self.moves]
        self.moves += 1
        seen = [*self.agents, *joining]
        self.agents = [agent for agent in seen if agent not in terminated + truncated]
        flags = ({agent: agent in ended for agent in seen} for ended in (terminated, truncated))
        return {a: self.observe(a) for a in seen}, rewards, *flags, dict.fromkeys(seen, self.info())


class Unequal(AtOnce):
    def action_space(self, agent):
        return spaces.Discrete(7 + (agent == "c"))


class Returning(AtOnce):
    script = (({}, "b", "", ""), ({}, "", "", "b"))


class Vanishing(InTurns):
    def step(self, action):
        super().step(action)
        if self.moves == 2:
            self.agents.remove("b")


class Unlisted(AtOnce):
    possible_agents = ()


class Planes(AtOnce):
    """The observation is an empty board."""

    def __init__(self, shape=(6, 6, 2), high=1, dtype="uint8"):
        self._space = spaces.Box(0, high, tuple(shape), np.dtype(dtype))

    def observation_space(self, agent):
        return self._space

    def observe(self, agent):
        return self._space.low


def lowest_cell(observation, action_mask, agent, env):
    assert (agent, action_mask.tolist()) == (env.agent_selection, list(observation["action_mask"]))
    return action_mask.argmax()


def always_the_first_cell(observation):
    return 0


def no_action(observation):
    return "centre"
