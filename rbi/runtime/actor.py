"""The actor: an exploring agent whose steps become chunks."""

from collections.abc import Sequence

import numpy as np

from rbi.envs.base import Outcome
from rbi.experience.chunk import Episode, Origin
from rbi.experience.writer import ChunkWriter
from rbi.interfaces import ActionSpec, Array, Arrays, Decision, Policy, Window
from rbi.runtime.agent import Agent


def ladder_ranks(slot: int, count: int) -> Array:
    """The ranks [E] in (0, 1) of an actor's environments.

    Slots 0, 1, 2, ... are offset by 1/2, 1/4, 3/4, ..., so the ladder is evenly covered however
    many actors there are.
    """
    digits = f"{slot + 1:b}"
    offset = int(digits[::-1], 2) / 2 ** len(digits)
    return (np.arange(count) + offset) / count


class Actor:
    """Passive: whoever owns the environments calls `act` and `observe` in turn, then `flush`."""

    def __init__(
        self,
        policy: Policy,
        window: Window,
        stack: int,
        actions: ActionSpec,
        streams: Sequence[int],
        rank: Array,
        observation: Arrays,
    ) -> None:
        self._agent = Agent(policy, stack, actions, rank, observation)
        self._rank = rank
        self._writer = ChunkWriter(streams, window, policy.priorities)
        self._writer.begin(np.ones(len(rank), bool), observation)
        self._decision: Decision

    def act(self) -> Array:
        self._decision = self._agent.decide()
        return self._decision.action

    def observe(self, outcome: Outcome) -> None:
        agent, decision = self._agent, self._decision
        agent.observe(decision.action, outcome)
        step = {"action": decision.action, **outcome.step_fields()}
        self._writer.add({**outcome.reached, **step, **decision.fields}, decision.notes)
        if (done := outcome.done).any():
            for env in np.flatnonzero(done).tolist():
                score, length = float(agent.score[env]), int(agent.length[env])
                capped, rank = bool(outcome.truncated[env]), float(self._rank[env])
                self._writer.end(
                    env, Episode(0, score, length, capped, rank, outcome.info.get(env, {}))
                )
            self._writer.begin(done, outcome.observation)

    def flush(self, origin: Origin) -> bytes:
        return self._writer.flush(origin)
