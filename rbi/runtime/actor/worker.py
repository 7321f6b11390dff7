"""An actor together with its own environments.

`RolloutWorker` steps the environments and returns chunks, on this machine or on a Ray node.
`ActorWorker` connects one to the store, and is what a local actor process runs.
"""

import json
import math
from typing import Any

import numpy as np

from rbi.config.config import Config
from rbi.envs.games import make_envs
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.envs.multi_agent.openings import RandomOpenings
from rbi.interfaces import EXPLORE
from rbi.runs.packing import Packed, unpack
from rbi.runtime.actor.actor import Actor, exploration_ranks, new_streams
from rbi.runtime.actor.channel import ActorChannel, StreamInfo, WeightsCache
from rbi.runtime.actor.self_play import SelfPlayOpponents
from rbi.runtime.actor.shared_actor import SharedActor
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
        self._envs = envs = make_envs(config.game, count, config.run.env)
        algorithm = config.build(envs.spaces)
        hardware = actor_hardware(config, envs.spaces, role.device or settings.device)
        policy, self._opponents = algorithm.policy(EXPLORE, hardware, rng), None
        games = envs.games if isinstance(envs, OneAgentEnvs) else None
        shared = None if config.run.self_play.enabled else games
        agents = len(shared.agents) if shared else 1  # Each of them counts as an environment.
        count = math.ceil(count / agents)
        streams, rank = new_streams(rng, count * agents), exploration_ranks(slot, count * agents)
        self.source = StreamInfo(streams[0], algorithm.batch_spec.on_policy)
        seeds, parts = env_seeds(rng, count), (policy, algorithm.batch_spec, config.run.env.stack)
        if isinstance(envs, OneAgentEnvs) and not shared:
            self._opponents = SelfPlayOpponents(config, envs, policy, rank, rng)
            envs.choose_opponent = self._opponents.choose
            if longest := config.run.self_play.opening_moves:
                envs.openings = RandomOpenings(longest, count, len(envs.games.agents), rng)

        def new_actor() -> Actor | SharedActor:
            if shared:
                return SharedActor(*parts, shared, streams, rank, seeds, slot)
            return Actor(*parts, envs.spaces.actions, streams, rank, envs.reset(seeds), slot)

        self.actor, self._new_actor = new_actor(), new_actor
        self._chunk_steps = settings.chunk_steps
        self._curriculum: dict[str, Any] = {}
        self._has_weights = False

    def load(self, weights: Packed) -> None:
        """Give the policy new weights, and apply the curriculum and the opponent they bring."""
        curriculum = weights.values.get(CURRICULUM, {})
        for name, value in curriculum.items():
            if value != self._curriculum.get(name):
                self._envs.set_attribute(name, value)
        self.actor.load(weights)
        if self._opponents:
            self._opponents.load(weights)
        if (curriculum or self._opponents) and not self._has_weights:
            # No step has been taken yet. Start again, since `reset` may read the attributes, and an
            # opponent may have moved.
            self.actor = self._new_actor()
            self.actor.load(weights)
        self._curriculum, self._has_weights = curriculum, True

    def step(self) -> bytes | None:
        """Step every environment once, and return the chunk if that completes one."""
        if isinstance(actor := self.actor, SharedActor):
            actor.step()
        else:
            actor.observe(self._envs.step(actor.act()))
        return actor.flush() if actor.has_chunk(self._chunk_steps) else None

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
        self.has_delivered = self._has_begun = False

    def work(self) -> bool:
        """Step every environment once and return True, or return False if the actor has to wait."""
        rollout = self._rollout
        self._has_begun = self._has_begun or self._channel.begin_chunk(rollout.load)
        if not self._has_begun:
            return False
        if chunk := rollout.step():
            self._channel.send(chunk)
            self.has_delivered, self._has_begun = True, False
        return True

    def close(self) -> None:
        self._rollout.close()
