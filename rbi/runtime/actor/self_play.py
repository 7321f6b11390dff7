"""An actor's opponents in self-play: its own newest weights, and a snapshot from the pool."""

import numpy as np

from rbi.config.config import Config
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.interfaces import Array, Policy
from rbi.runs.packing import Packed, unpack
from rbi.runtime.common.opponents import PolicyOpponent
from rbi.runtime.common.weights import OPPONENT, exploring_policy


class SelfPlayOpponents:
    """Chooses the opponent of each new game. Opponents explore, so that the games vary."""

    def __init__(
        self,
        config: Config,
        envs: OneAgentEnvs,
        policy: Policy,
        rank: Array,
        rng: np.random.Generator,
    ) -> None:
        self._config, self._envs, self._rank, self._rng = config, envs, rank, rng
        self._newest = self._from_pool = self._opponent(policy, None)
        self._step: int | None = None

    def load(self, weights: Packed) -> None:
        """Take up the snapshot that came with the weights. Games in progress keep theirs."""
        if (step := weights.values.get(OPPONENT)) not in (None, self._step):
            snapshot = unpack(weights.arrays[OPPONENT].tobytes())
            policy = exploring_policy(self._config, self._envs.spaces, snapshot, self._rng)
            self._from_pool, self._step = self._opponent(policy, step), step

    def choose(self, _number: int) -> PolicyOpponent:
        is_newest = self._rng.random() < self._config.run.self_play.newest
        return self._newest if is_newest else self._from_pool

    def _opponent(self, policy: Policy, step: int | None) -> PolicyOpponent:
        rank = self._rng.permutation(self._rank)  # Or an agent would only meet its own epsilon.
        return PolicyOpponent(policy, self._envs, self._config.run.env.stack, rank, step)
