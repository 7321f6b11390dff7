"""The actor for games in which one policy plays all agents, and learns from each of them."""

from collections.abc import Sequence

import numpy as np

from rbi.envs.gym import info_numbers
from rbi.envs.multi_agent.batch import MultiAgentEnvs, Turns
from rbi.experience.chunk import Episode
from rbi.interfaces import Array, Arrays, BatchSpec, Policy
from rbi.runtime.actor.actor import ChunkingActor
from rbi.runtime.common.opponents import TurnRunner


class SharedActor(ChunkingActor):
    """Plays G games of N agents, and writes each agent's steps to a stream of its own.

    An action becomes a step at that agent's next turn, when its reward and what follows are known.
    """

    def __init__(
        self,
        policy: Policy,
        batch_spec: BatchSpec,
        stack: int,
        games: MultiAgentEnvs,
        streams: Sequence[int],
        rank: Array,
        seeds: Array,
        slot: int = 0,
    ) -> None:
        """`streams` and `rank` are [G * N], and `seeds` is [G]."""
        super().__init__(policy, batch_spec, streams, rank, slot)
        self._games, turns = games, games.reset(seeds)
        self._turns = TurnRunner(policy, games, stack, rank)
        self._observation = {
            name: values[:1].repeat(len(rank), axis=0) for name, values in turns.observation.items()
        }
        self._chosen: dict[str, Array] = {}  # Each agent's last action, and the policy's extras.
        self._policy_info: dict[str, Array] = {}
        self._is_playing, self._has_row = np.zeros((2, len(rank)), bool)
        self._acting = np.zeros(0, int)
        self._record(turns)

    def has_chunk(self, steps: int) -> bool:
        """Return whether a chunk is due. It needs a row of every agent that is in a game."""
        return super().has_chunk(steps) and not (self._is_playing & ~self._has_row).any()

    def step(self) -> None:
        """Act for the agents whose turn it is, and restart the games that are over."""
        actions: dict[int, Array] = {}
        if (rows := self._acting).size:
            output = self._turns.act(rows)
            self._store(self._chosen, rows, {"action": output.action, **output.extras})
            self._store(self._policy_info, rows, output.info)
            actions = dict(zip(rows.tolist(), output.action, strict=True))
        over = [env for env, reader in enumerate(self._games.readers) if reader.is_over]
        self._record(self._games.step(actions, dict.fromkeys(over)))

    def flush(self) -> bytes:
        # A chunk holds rows of every stream, so an agent that is in no game gets an empty episode.
        self._writer.begin(~self._has_row, self._observation)
        self._has_row[:] = False
        return super().flush()

    def _record(self, turns: Turns) -> None:
        turns = turns.where(~(turns.first & turns.done))  # Those never acted.
        rows, self._acting = turns.rows, turns.rows[~turns.done]
        if not rows.size:
            return
        self._turns.observe(turns)
        self._store(self._observation, rows, turns.observation)
        self._is_playing[rows], self._has_row[rows] = ~turns.done, True
        if (began := rows[turns.first]).size:
            self._writer.begin(self._marked(began), self._observation)
        if (stepped := rows[~turns.first]).size:
            results: dict[str, Array] = {"life_lost": np.zeros(len(self._rank), bool)}
            self._store(results, rows, {"reward": turns.reward, "terminated": turns.terminated})
            step = {**self._observation, **self._chosen, **results}
            self._writer.add(step, self._policy_info, idle=~self._marked(stepped))
            self._unsent += len(stepped)
        runner, keys = self._turns.runner, self._games.settings.info_keys
        for index in turns.done.nonzero()[0].tolist():
            row, info = rows[index], info_numbers(turns.given[index].info, keys)
            score, length, capped = runner.score[row], runner.length[row], turns.truncated[index]
            episode = Episode(0, float(score), int(length), bool(capped), self._rank[row], info)
            self.end(int(row), episode)

    def _store(self, whole: dict[str, Array], rows: Array, arrays: Arrays) -> None:
        """Write arrays [K, ...] to `rows` of the arrays [G * N, ...] in `whole`."""
        for name, values in arrays.items():
            if name not in whole:
                whole[name] = np.zeros((len(self._rank), *values.shape[1:]), values.dtype)
            whole[name][rows] = values

    def _marked(self, rows: Array) -> Array:
        return np.bincount(rows, minlength=len(self._rank)) > 0
