"""The actor: an exploring agent whose steps become chunks."""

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
    """The ranks [E] in (0, 1) of an actor's environments.

    Slots 0, 1, 2, ... are offset by 1/2, 1/4, 3/4, ..., so the ladder is evenly covered however
    many actors there are.
    """
    digits = f"{slot + 1:b}"
    offset = int(digits[::-1], 2) / 2 ** len(digits)
    return (np.arange(count) + offset) / count


def new_streams(rng: np.random.Generator, count: int) -> list[int]:
    return rng.integers(2**53, size=count).tolist()


class Actor:
    """Passive: whoever owns the environments calls `act` and `observe` in turn, then `flush`.

    Where they do not restart by themselves, `record`, `end` and `restart` stand in for `observe`.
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
        self._policy, self._rank = policy, rank
        self._new_agent = partial(PolicyRunner, policy, stack, actions, rank)
        self._writer = ChunkWriter(streams, batch_spec, policy.priorities)
        self._origin = Origin(actor=slot)
        self._decision: PolicyOutput
        self.unsent_steps = 0
        """Of each environment."""
        self.restart(observation)

    def load(self, weights: Packed) -> None:
        progress = load_weights(self._policy, weights)
        self._origin = self._origin._replace(updates=progress.updates)

    def act(self) -> Array:
        self._decision = self._agent.act()
        return self._decision.action

    def observe(self, time_step: TimeStep) -> None:
        self.record(time_step)
        if (done := time_step.done).any():
            for env in np.flatnonzero(done).tolist():
                score, length = float(self._agent.score[env]), int(self._agent.length[env])
                capped, rank = bool(time_step.truncated[env]), float(self._rank[env])
                self.end(env, Episode(0, score, length, capped, rank, time_step.info.get(env, {})))
            self._writer.begin(done, time_step.observation)

    def record(self, time_step: TimeStep) -> None:
        decision = self._decision
        self._agent.observe(decision.action, time_step)
        step = {"action": decision.action, **time_step.step_fields()}
        self._writer.add({**time_step.final_observation, **step, **decision.extras}, decision.info)
        self.unsent_steps += 1

    def end(self, env: int, episode: Episode) -> None:
        """Log that the step just recorded ended this episode."""
        self._writer.end(env, episode)

    def restart(self, observation: Arrays) -> None:
        """Begin an episode in every environment. One that had not terminated counts as cut off."""
        self._agent = self._new_agent(observation)
        self._writer.begin(np.ones(len(self._rank), bool), observation)

    def finish(self, observation: Arrays) -> None:
        """No step is to follow. After one more `flush`, all that came before can be trained on."""
        self._writer.finish(observation)

    def flush(self) -> bytes:
        origin, self.unsent_steps = self._origin, 0
        self._origin = origin._replace(number=origin.number + 1)
        return self._writer.flush(origin)
