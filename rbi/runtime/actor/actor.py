"""The actor: it chooses exploring actions in E environments, and records the steps as chunks."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rbi.envs.base import TimeStep
from rbi.experience.chunk import Episode, Origin
from rbi.experience.writer import ChunkWriter
from rbi.interfaces import ActionSpec, Array, Arrays, BatchSpec, Policy, PolicyOutput
from rbi.runs.packing import Packed
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.weights import load_weights


def exploration_ranks(slot: int, count: int) -> Array:
    """Return the exploration ranks [E] in (0, 1) of an actor's environments.

    A rank sets an environment's epsilon, as in Ape-X. The actors in slots 0, 1, 2, ... are offset
    by 1/2, 1/4, 3/4, ..., so the ranks cover (0, 1) evenly however many actors there are.
    """
    digits = f"{slot + 1:b}"
    offset = int(digits[::-1], 2) / 2 ** len(digits)
    return (np.arange(count) + offset) / count


def new_streams(rng: np.random.Generator, count: int) -> list[int]:
    """Return `count` random stream ids, one for each environment."""
    return rng.integers(2**53, size=count).tolist()


class ChunkingActor:
    """What all actors have: an exploring policy, and a writer of E streams."""

    def __init__(
        self, policy: Policy, batch_spec: BatchSpec, streams: Sequence[int], rank: Array, slot: int
    ) -> None:
        self._policy, self._rank = policy, rank
        self._writer = ChunkWriter(streams, batch_spec, policy.priorities)
        self._origin = Origin(actor=slot)
        self._unsent = 0

    @property
    def unsent_steps(self) -> int:
        """The steps since the last `flush`, as a mean over the environments, rounded down."""
        return self._unsent // len(self._rank)

    def has_chunk(self, steps: int) -> bool:
        """Return whether a chunk of so many steps of each environment is due."""
        return self.unsent_steps >= steps

    def load(self, weights: Packed) -> None:
        """Load new weights into the policy."""
        self.note_weights(load_weights(self._policy, weights).updates)

    def note_weights(self, updates: int) -> None:
        """Label the chunks from now on as acted with weights that have had so many updates."""
        self._origin = self._origin._replace(updates=updates)

    def end(self, env: int, episode: Episode) -> None:
        """Log that the step just recorded ended the episode of environment `env`."""
        self._writer.end(env, episode)

    def flush(self) -> bytes:
        """Return the steps since the last flush as an encoded chunk."""
        origin, self._unsent = self._origin, 0
        self._origin = origin._replace(number=origin.number + 1)
        return self._writer.flush(origin)


class Actor(ChunkingActor):
    """Chooses actions with the exploring policy, and writes the resulting steps to chunks.

    It does not own the environments. Their owner calls `act` and `observe` in turn, and `flush` to
    get a chunk. If the environments do not reset automatically, it calls `record`, `end` and
    `restart` instead of `observe`.
    """

    def __init__(
        self,
        policy: Policy,
        batch_spec: BatchSpec,
        stack: int,
        actions: ActionSpec,
        streams: Sequence[int],
        rank: Array,
        observation: Arrays,
        slot: int = 0,
    ) -> None:
        super().__init__(policy, batch_spec, streams, rank, slot)
        self._new_runner = partial(PolicyRunner, policy, stack, actions, rank)
        self._output: PolicyOutput
        self.restart(observation)

    def act(self) -> Array:
        """Return the actions [E, ...] for the current observations."""
        self._output = self._runner.act()
        return self._output.action

    @staticmethod
    def act_together(actors: Sequence["Actor"]) -> list[Array]:
        """Return the action [1, ...] of each of several actors of one policy, from one batch."""
        outputs = PolicyRunner.act_together([actor._runner for actor in actors])
        for actor, output in zip(actors, outputs, strict=True):
            actor._output = output
        return [output.action for output in outputs]

    def observe(self, time_step: TimeStep) -> None:
        """Record the result of the last actions, and start a new episode where one ended."""
        self.record(time_step)
        if (ended := time_step.done.nonzero()[0]).size:
            columns = self._runner.score, self._runner.length, time_step.truncated, self._rank
            rows = zip(ended.tolist(), *(one[ended].tolist() for one in columns), strict=True)
            for env, score, length, capped, rank in rows:
                self.end(env, Episode(0, score, length, capped, rank, time_step.info.get(env, {})))
        if np.count_nonzero(restarted := time_step.restarted):
            self._writer.begin(restarted, time_step.observation)

    def record(self, time_step: TimeStep) -> None:
        """Record the result of the last actions, without handling the ends of episodes."""
        output, idle = self._output, time_step.idle
        self._runner.observe(output.action, time_step)
        step = {"action": output.action, **time_step.step_fields()}
        self._writer.add(
            {**time_step.final_observation, **step, **output.extras}, output.info, idle
        )
        self._unsent += len(self._rank) - (0 if idle is None else int(idle.sum()))

    def restart(self, observation: Arrays) -> None:
        """Start a new episode in every environment. An unfinished one counts as truncated."""
        self._runner = self._new_runner(observation)
        self._writer.begin(np.ones(len(self._rank), bool), observation)

    def finish(self, observation: Arrays) -> None:
        """End the actor's streams. After one more `flush`, all its steps can be trained on."""
        self._writer.finish(observation)
