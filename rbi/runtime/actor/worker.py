"""An actor together with its own environments.

`RolloutWorker` steps the environments and returns chunks, on this machine or on a Ray node.
`ActorWorker` connects one to the store, and is what a local actor process runs.
"""

import json
from functools import partial
from typing import Any

import numpy as np

from rbi.config.config import Config
from rbi.envs.games import make_envs
from rbi.interfaces import EXPLORE
from rbi.runs.packing import Packed, unpack
from rbi.runtime.actor.actor import Actor, exploration_ranks, new_streams
from rbi.runtime.actor.channel import ActorChannel, StreamInfo, WeightsCache
from rbi.runtime.common.global_random import seed_globals
from rbi.runtime.common.messages import ACTOR, Role, Session
from rbi.runtime.common.seeds import env_seeds, generator
from rbi.runtime.system.devices import actor_hardware
from rbi.settings import CURRICULUM
from rbi.store.store import Slot, Store

_DEFAULT_ROLE = Role(name=ACTOR)


def actor_generator(session: Session, slot: int, restarts: int) -> np.random.Generator:
    """Return an actor's random generator, which differs for each launch, slot and restart."""
    key = (session.launch, session.generation, slot, restarts)
    return generator(session.config["seed"], ACTOR, *key)


class RolloutWorker:
    """Creates an actor and its environments from a run's config, and steps them into chunks."""

    def __init__(
        self, session: Session, role: Role, slot: int, restarts: int, is_serial: bool = False
    ) -> None:
        """With `is_serial`, torch's global generator is the learner's, and is left as it is."""
        values = session.config | json.loads(role.exploration)
        config = Config.from_values(session.algorithm, session.game_id, values)
        settings, rng = config.run.actors, actor_generator(session, slot, restarts)
        seed_globals(rng.spawn(1)[0], with_torch=not is_serial)
        count = role.num_envs or settings.num_envs
        self._envs = make_envs(config.game, count, config.run.env)
        spaces = self._envs.spaces
        algorithm = config.build(spaces)
        hardware = actor_hardware(config.run, spaces, role.device or settings.device)
        policy, streams = algorithm.policy(EXPLORE, hardware, rng), new_streams(rng, count)
        self.source = StreamInfo(streams[0], algorithm.batch_spec.on_policy)
        self._seeds = env_seeds(rng, count)
        self._new_actor = partial(
            Actor,
            policy,
            algorithm.batch_spec,
            config.run.env.stack,
            spaces.actions,
            streams=streams,
            rank=exploration_ranks(slot, count),
            slot=slot,
        )
        self.actor = self._new_actor(observation=self._envs.reset(self._seeds))
        self._chunk_steps = settings.chunk_steps
        self._curriculum: dict[str, Any] = {}

    def load(self, weights: Packed) -> None:
        """Give the policy new weights, and the environments the curriculum that came with them."""
        curriculum = weights.values.get(CURRICULUM, {})
        for name, value in curriculum.items():
            if value != self._curriculum.get(name):
                self._envs.set_attribute(name, value)
        if curriculum and not self._curriculum:
            # No step has been taken yet. Start again, since `reset` may read the attributes.
            self.actor = self._new_actor(observation=self._envs.reset(self._seeds))
        self._curriculum = curriculum
        self.actor.load(weights)

    def step(self) -> bytes | None:
        """Step every environment once, and return the chunk if that completes one."""
        self.actor.observe(self._envs.step(self.actor.act()))
        return self.actor.flush() if self.actor.unsent_steps == self._chunk_steps else None

    def close(self) -> None:
        self._envs.close()


class ActorWorker:
    """A local actor: a `RolloutWorker` whose weights and chunks pass through the store."""

    def __init__(
        self,
        store: Store,
        session: Session,
        slot: Slot,
        role: Role = _DEFAULT_ROLE,
        is_serial: bool = False,
    ) -> None:
        self._rollout = RolloutWorker(session, role, slot.number, slot.restarts, is_serial)
        self._channel = ActorChannel(
            store, session, self._rollout.source, WeightsCache(store, unpack)
        )
        self.has_delivered = False

    def work(self) -> bool:
        """Step every environment once and return True, or return False if the actor has to wait."""
        rollout = self._rollout
        if not rollout.actor.has_unsent_steps and not self._channel.begin_chunk(rollout.load):
            return False
        if chunk := rollout.step():
            self._channel.send(chunk)
            self.has_delivered = True
        return True

    def close(self) -> None:
        self._rollout.close()
