"""An actor at work: its environments, its weights from the store and its chunks to it."""

import json

from rbi.config.config import Config
from rbi.envs.games import make_envs
from rbi.experience.chunk import Origin
from rbi.interfaces import EXPLORE
from rbi.runs.packing import unpack
from rbi.runtime.actor import Actor, ladder_ranks
from rbi.runtime.hardware import player_hardware
from rbi.runtime.messages import ACTOR, Role, Session
from rbi.runtime.quotas import read_quota
from rbi.runtime.seeds import env_seeds, generator
from rbi.runtime.weights import load_weights
from rbi.store.mailbox import Mailbox, Slot, Stamp

_AS_CONFIGURED = Role(name=ACTOR)


class ActorWorker:
    def __init__(
        self, mailbox: Mailbox, session: Session, slot: Slot, role: Role = _AS_CONFIGURED
    ) -> None:
        values = session.config | json.loads(role.exploration)
        config = Config.from_values(session.algorithm, session.game_id, values)
        self._mailbox, self._settings = mailbox, config.run.actors
        place = (session.launch, session.generation, slot.number, slot.earlier_holders)
        rng, count = generator(config.seed, ACTOR, *place), role.players or self._settings.players
        self._envs = make_envs(config.game, count, config.run.env)
        spaces = self._envs.spaces
        algorithm = config.build(spaces)
        hardware = player_hardware(config.run, spaces, role.device or self._settings.device)
        self._policy = algorithm.policy(EXPLORE, hardware, rng)
        streams = rng.integers(2**53, size=count).tolist()
        self._source, self._on_policy = streams[0], algorithm.window.draw == "fresh"
        self._actor = Actor(
            self._policy,
            algorithm.window,
            config.run.env.stack,
            spaces.actions,
            streams=streams,
            rank=ladder_ranks(slot.number, count),
            observation=self._envs.reset(env_seeds(rng, count)),
        )
        self._origin = Origin(actor=slot.number)
        self._unread: list[str] = []
        self._weights: Stamp | None = None
        self._steps = self._next_reload = 0
        self.has_delivered = False

    def work(self) -> bool:
        """Step every environment once. False if the actor has to wait."""
        chunk_steps = self._settings.chunk_steps
        if self._steps % chunk_steps == 0 and not self._begin_chunk():
            return False
        self._actor.observe(self._envs.step(self._actor.act()))
        self._steps += 1
        if self._steps % chunk_steps == 0:
            self._unread.append(self._mailbox.send("chunks", self._actor.flush(self._origin)))
            self._origin = self._origin._replace(number=self._origin.number + 1)
            self.has_delivered = True
        return True

    def close(self) -> None:
        self._envs.close()

    def _begin_chunk(self) -> bool:
        """Waiting before a chunk, not after it, means that it is played with the newest weights."""
        if not self._has_room():
            return False
        if self._on_policy or self._steps >= self._next_reload:
            if (stamp := self._mailbox.stamp("weights")) is None:
                return False
            if stamp != self._weights:
                if (data := self._mailbox.notice("weights")) is None:
                    return False
                progress = load_weights(self._policy, unpack(data))
                self._origin = self._origin._replace(updates=progress.updates)
                self._weights = stamp
            self._next_reload = self._steps + self._settings.reload_every
        return True

    def _has_room(self) -> bool:
        self._unread = [name for name in self._unread if self._mailbox.holds("chunks", name)]
        if not self._on_policy:
            return len(self._unread) < self._settings.unread_chunks
        quota = read_quota(self._mailbox.notice("quotas"), self._source)
        return not self._unread if quota is None else self._origin.number < quota
