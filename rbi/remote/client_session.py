"""The actor that the server keeps for one thin client."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.envs.base import TimeStep
from rbi.experience.chunk import Chunk, Episode
from rbi.interfaces import EXPLORE, Array, Arrays
from rbi.remote.translation import Translator
from rbi.remote.wire import Call, Step
from rbi.runs.packing import Packed
from rbi.runtime.actor.actor import Actor, exploration_ranks, new_streams
from rbi.runtime.actor.channel import ActorChannel, StreamInfo, WeightsCache
from rbi.runtime.actor.worker import actor_generator
from rbi.runtime.common.messages import ClientStats, Session
from rbi.runtime.system.devices import actor_hardware
from rbi.runtime.system.timers import Stopwatch
from rbi.store.store import Slot, Store


@dataclass
class ServerState:
    """What the guests of one session share."""

    store: Store
    session: Session
    config: Config
    translator: Translator
    weights: WeightsCache[Packed]
    tally: ClientStats = field(default_factory=ClientStats)
    unread: dict[int, list[str]] = field(default_factory=dict)
    """By slot, so that a client that comes anew for each episode is paced too."""
    is_live: bool = True
    """False while its learner is gone."""


def own_config(config: Config, call: Call) -> Config:
    """A client chooses its exploration, and nothing else."""
    keys = {
        f"exploration.{key.removeprefix('exploration.')}": v for key, v in call.exploration.items()
    }
    return overridden(config, [Override(key, v, "exploration") for key, v in keys.items()])


class ClientSession:
    def __init__(self, sitting: ServerState, config: Config, call: Call, slot: Slot) -> None:
        self._sitting, self.slot, self._is_paced = sitting, slot, not call.real_time
        self._rng = actor_generator(sitting.session, slot.number, slot.earlier_holders)
        spaces, self._chunk_steps = sitting.translator.spaces, config.run.actors.chunk_steps
        algorithm = config.build(spaces)
        policy = algorithm.policy(EXPLORE, actor_hardware(config.run, spaces), self._rng)
        self._rank = (
            exploration_ranks(slot.number, 1) if call.rank is None else np.array([call.rank])
        )
        batch_spec, stack = algorithm.batch_spec, config.run.env.stack
        self._new_actor: Callable[[list[int], Arrays], Actor] = lambda streams, seen: Actor(
            policy, batch_spec, stack, spaces.actions, streams, self._rank, seen, slot.number
        )
        self._is_on_policy = batch_spec.on_policy
        self._playing: tuple[Actor, ActorChannel[Packed]] | None = None
        self._reached: Arrays | None = None  # None until the stream has a step.
        self._so_far: Episode | None = None
        self.is_in_episode = False
        self._action: Array | None = None
        self._has_begun_chunk = False
        self._number = -1
        self.dropped_steps = 0
        self.silence = Stopwatch()

    def take(self, call: Call, seen: Arrays, time_step: TimeStep | None) -> None:
        """Record what a call tells, unless it is a repeat."""
        self.silence.restart()
        if call.number <= self._number:
            return
        self._number, step = call.number, call.step
        if step is None or time_step is None:
            self._start(seen)
        elif self._action is not None:
            self._record(seen, time_step, self._episode(step, time_step))
        else:  # Its action came from an earlier guest, so the step's beginning is lost.
            self._count_dropped(1)
            if time_step.done[0]:
                self._log(self._episode(step, time_step))
                self.is_in_episode, self._so_far = False, None
            else:
                self._start(seen)
                self._so_far = self._episode(step, time_step)

    def action(self) -> Array | None:
        """[1, ...], in an episode. None while the client has to wait."""
        assert self._playing
        actor, seat = self._playing
        if self._action is None and (self._sitting.is_live or not self._is_paced):
            self._has_begun_chunk = self._has_begun_chunk or seat.begin_chunk(
                actor.load, self._is_paced
            )
            self._action = actor.act() if self._has_begun_chunk else None
        return self._action

    def leave(self, goes_on: bool = False) -> None:
        """If its episode `goes_on` with another guest, that one logs it."""
        self._so_far = None if goes_on else self._so_far
        self._retire()
        self.slot.lock.release()

    def _start(self, seen: Arrays) -> None:
        if self._playing and self._reached and (self._so_far or not self.is_in_episode):
            self._cut_off()
            self._playing[0].restart(seen)
        else:  # Starts without a step between them would let a chunk grow without end.
            self._retire()
            sitting, streams = self._sitting, new_streams(self._rng, 1)
            source = StreamInfo(streams[0], self._is_on_policy)
            unread = sitting.unread.setdefault(self.slot.number, [])
            seat = ActorChannel(sitting.store, sitting.session, source, sitting.weights, unread)
            self._playing, self._has_begun_chunk = (self._new_actor(streams, seen), seat), False
        self.is_in_episode, self._action = True, None

    def _record(self, seen: Arrays, time_step: TimeStep, episode: Episode) -> None:
        assert self._playing
        actor = self._playing[0]
        actor.record(time_step)
        self._reached, self._so_far, self._action = seen, episode, None
        if time_step.done[0]:
            actor.end(0, episode)
            self.is_in_episode, self._so_far = False, None
        if actor.unsent_steps == self._chunk_steps:
            self._deliver()

    def _retire(self) -> None:
        self._cut_off()
        if self._playing and self._reached:
            self._playing[0].finish(self._reached)
            self._deliver()
        self._playing = self._reached = None

    def _cut_off(self) -> None:
        if self._so_far:
            self._log(self._so_far._replace(capped=True))
        self._so_far = None

    def _deliver(self) -> None:
        assert self._playing
        (actor, seat), self._has_begun_chunk = self._playing, False
        steps, chunk = actor.unsent_steps, actor.flush()
        if self._sitting.is_live and (self._is_paced or seat.has_room(beside_begun=False)):
            seat.send(chunk)
            return
        seat.drop()
        self._count_dropped(steps)
        for episode in Chunk(chunk).episodes:
            self._log(episode)

    def _episode(self, step: Step, time_step: TimeStep) -> Episode:
        capped, rank = bool(time_step.truncated[0]), float(self._rank[0])
        return Episode(0, step.score, step.length, capped, rank, time_step.info[0])

    def _log(self, episode: Episode) -> None:
        self._sitting.tally.episodes.append((self.slot.number, episode))

    def _count_dropped(self, steps: int) -> None:
        self.dropped_steps += steps
        self._sitting.tally.dropped_steps += steps
