"""Random tabular MDPs whose values are known exactly, and episodes from them.

Each step ends the episode with probability `END`, and then pays 1 or 0. So returns lie in [0, 1].
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rbi.interfaces import Array

END = 0.25
_SUCCESSORS = 3


class Steps(NamedTuple):
    """The steps [N] of episodes with these `lengths`, one episode after another."""

    lengths: Array
    states: Array
    actions: Array
    rewards: Array


@dataclass(frozen=True)
class Mdp:
    """Episodes start in state 0. `moves` [S, A, S] leaves out the probability that they end."""

    moves: Array
    rewards: Array
    """[S, A], the mean reward."""

    @classmethod
    def random(cls, rng: np.random.Generator, states: int, actions: int) -> Self:
        moves = np.zeros((states, actions, states))
        for row in moves.reshape(-1, states):
            row[rng.choice(states, _SUCCESSORS, replace=False)] = rng.dirichlet([1] * _SUCCESSORS)
        return cls((1 - END) * moves, END * rng.random((states, actions)))

    @classmethod
    def fitted(cls, steps: Steps, states: int, actions: int) -> tuple[Self, Array]:
        """Return the MDP of the data's frequencies, and the data's counts [S, A]."""
        counts, rewards = np.zeros((2, states, actions))
        moves, pairs = np.zeros((states, actions, states)), (steps.states, steps.actions)
        goes_on = np.delete(np.arange(len(steps.states)), steps.lengths.cumsum() - 1)
        np.add.at(counts, pairs, 1)
        np.add.at(rewards, pairs, steps.rewards)
        np.add.at(moves, (*(one[goes_on] for one in pairs), steps.states[goes_on + 1]), 1)
        seen = np.maximum(counts, 1)
        # An action that the data lacks is taken to be worth an average episode.
        rewards = np.where(counts > 0, rewards / seen, steps.rewards.sum() / len(steps.lengths))
        return cls(moves / seen[..., None], rewards), counts

    def q(self, pi: Array) -> Array:
        """Return the Q-values [S, A] of the policy `pi` [S, A]."""
        flow = np.einsum("sa,san->sn", pi, self.moves)
        # Just below 1, since a fitted MDP may have a loop that never ends.
        values = np.linalg.solve(np.eye(len(pi)) - (1 - 1e-12) * flow, (pi * self.rewards).sum(1))
        return self.rewards + self.moves @ values

    def value(self, pi: Array) -> float:
        """Return the policy's mean return."""
        return float(pi[0] @ self.q(pi)[0])

    def play(self, pi: Array, episodes: int, rng: np.random.Generator) -> Steps:
        """Return this many episodes of a policy. This is for an MDP from `random`."""

        def draw(weights: Array) -> Array:
            return (np.log(weights + 1e-300) + rng.gumbel(size=weights.shape)).argmax(axis=1)

        lengths = rng.geometric(END, episodes)
        starts, (states, actions) = lengths.cumsum() - lengths, np.zeros((2, lengths.sum()), int)
        for time in range(lengths.max()):
            now = starts[lengths > time] + time
            if time:
                states[now] = draw(self.moves[states[now - 1], actions[now - 1]])
            actions[now] = draw(pi[states[now]])
        rewards, last = np.zeros(len(states)), starts + lengths - 1
        rewards[last] = rng.random(episodes) < self.rewards[states[last], actions[last]] / END
        return Steps(lengths, states, actions, rewards)
