"""The actor that the server runs on behalf of one thin client."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np

from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.envs.base import TimeStep
from rbi.experience.chunk import Chunk, Episode
from rbi.interfaces import Array, Arrays
from rbi.remote.shared_policy import SharedPolicy
from rbi.remote.translation import Translator
from rbi.remote.wire import Call, Step
from rbi.runs.packing import Packed
from rbi.runtime.actor.actor import Actor, exploration_ranks, new_streams
from rbi.runtime.actor.channel import ActorChannel, StreamInfo, WeightsCache
from rbi.runtime.actor.worker import actor_generator
from rbi.runtime.common.messages import ClientStats, Session
from rbi.runtime.system.timers import Stopwatch
from rbi.store.store import Slot, Store


@dataclass
class ServerState:
    """The state that all client sessions share. It is replaced when the learner is resumed."""

    store: Store
    session: Session
    config: Config
    translator: Translator
    weights: WeightsCache[Packed]
    stats: ClientStats = field(default_factory=ClientStats)
    unread: dict[int, list[str]] = field(default_factory=dict)
    """Each slot's unread chunks, kept here to pace even a client that reconnects every episode."""
    policies: WeakValueDictionary[str, SharedPolicy] = field(default_factory=WeakValueDictionary)
    """By config, the policies that clients are using."""
    is_live: bool = True
    """False while the learner is not running."""


def client_config(config: Config, call: Call) -> Config:
    """Return the run's config with a client's overrides, which may change only `exploration.*`."""
    overrides = {
        f"exploration.{key.removeprefix('exploration.')}": value
        for key, value in call.exploration.items()
    }
    return overridden(config, [Override(*item, "exploration") for item in overrides.items()])


class ClientSession:
    """Runs the policy for one client, and turns the client's steps into chunks for the learner.

    A paced client waits while the learner is behind. A real-time client never waits, and the chunks
    that the learner has no room for are dropped.
    """

    def __init__(self, state: ServerState, config: Config, call: Call, slot: Slot) -> None:
        self._state, self.slot, self._is_paced = state, slot, not call.real_time
        self._rng = actor_generator(state.session, slot.number, slot.restarts)
        spaces, self._chunk_steps = state.translator.spaces, config.run.actors.chunk_steps
        key = json.dumps(config.values(), sort_keys=True)
        self._shared = state.policies.get(key) or SharedPolicy(config, spaces, self._rng)
        state.policies[key], policy = self._shared, self._shared.policy
        self._rank = (
            exploration_ranks(slot.number, 1) if call.rank is None else np.array([call.rank])
        )
        batch_spec, stack = self._shared.batch_spec, config.run.env.stack
        self._new_actor: Callable[[list[int], Arrays], Actor] = lambda streams, observation: Actor(
            policy, batch_spec, stack, spaces.actions, streams, self._rank, observation, slot.number
        )
        self._is_on_policy = batch_spec.on_policy
        self._stream: tuple[Actor, ActorChannel[Packed]] | None = None
        self._last_observation: Arrays | None = None  # None until the stream has a step.
        self._open_episode: Episode | None = None  # Totals of the episode in progress.
        self.is_in_episode = False
        self._action: Array | None = None
        self._has_begun_chunk = False
        self._last_call_number = -1
        self.dropped_steps = 0
        self.silence = Stopwatch()

    def handle(self, call: Call, observation: Arrays, time_step: TimeStep | None) -> None:
        """Record the episode start or the step that a call reports. A repeated call is ignored."""
        self.silence.restart()
        if call.number <= self._last_call_number:
            return
        self._last_call_number, step = call.number, call.step
        if step is None or time_step is None:
            self._start_episode(observation)
        elif self._action is not None:
            self._record_step(observation, time_step, self._episode(step, time_step))
        else:  # An earlier session chose the action, so the transition's first half is lost.
            self._count_dropped(1)
            if time_step.done[0]:
                self._log_episode(self._episode(step, time_step))
                self.is_in_episode, self._open_episode = False, None
            else:
                self._start_episode(observation)
                self._open_episode = self._episode(step, time_step)

    def action(self, others: Iterable["ClientSession"] = ()) -> Array | None:
        """Return the next action [1, ...], or None while the client has to wait.

        Call this only during an episode. It returns the same action until a step is recorded.
        Those of the `others` that wait for the same policy get their actions in the same batch.
        """
        if self._prepare_to_act():
            peers = (one for one in others if one._shared is self._shared and one is not self)
            waiting = [self, *filter(ClientSession._prepare_to_act, peers)]
            actors = [one._stream[0] for one in waiting if one._stream]
            for one, action in zip(waiting, Actor.act_together(actors), strict=True):
                one._action = action
        return self._action

    def _prepare_to_act(self) -> bool:
        """Return whether the client needs an action and may get one. Begin a chunk if needed."""
        may_go_on = self._state.is_live or not self._is_paced
        if not (self._stream and self.is_in_episode and self._action is None and may_go_on):
            return False
        actor, channel = self._stream
        self._has_begun_chunk = self._has_begun_chunk or channel.begin_chunk(
            lambda weights: actor.note_weights(self._shared.load(weights)), self._is_paced
        )
        return self._has_begun_chunk

    def close(self, episode_continues: bool = False) -> None:
        """Send the remaining steps and release the slot.

        The episode in progress is logged as truncated, unless `episode_continues` in a new session,
        which will then log it.
        """
        self._open_episode = None if episode_continues else self._open_episode
        self._end_stream()
        self.slot.lock.release()

    def _start_episode(self, observation: Arrays) -> None:
        if (
            self._stream
            and self._last_observation
            and (self._open_episode or not self.is_in_episode)
        ):
            self._truncate_episode()
            self._stream[0].restart(observation)
        else:  # Use a new stream, or repeated starts without a step would grow a chunk forever.
            self._end_stream()
            state, streams = self._state, new_streams(self._rng, 1)
            stream_info = StreamInfo(streams[0], self._is_on_policy)
            unread = state.unread.setdefault(self.slot.number, [])
            channel = ActorChannel(state.store, state.session, stream_info, state.weights, unread)
            self._stream, self._has_begun_chunk = (
                (self._new_actor(streams, observation), channel),
                False,
            )
        self.is_in_episode, self._action = True, None

    def _record_step(self, observation: Arrays, time_step: TimeStep, episode: Episode) -> None:
        assert self._stream
        actor = self._stream[0]
        actor.record(time_step)
        self._last_observation, self._open_episode, self._action = observation, episode, None
        if time_step.done[0]:
            actor.end(0, episode)
            self.is_in_episode, self._open_episode = False, None
        if actor.unsent_steps == self._chunk_steps:
            self._send_chunk()

    def _end_stream(self) -> None:
        """Finish the stream and send its last chunk, so that all its steps can be trained on."""
        self._truncate_episode()
        if self._stream and self._last_observation:
            self._stream[0].finish(self._last_observation)
            self._send_chunk()
        self._stream = self._last_observation = None

    def _truncate_episode(self) -> None:
        """Log the episode in progress, if there is one, as truncated."""
        if self._open_episode:
            self._log_episode(self._open_episode._replace(capped=True))
        self._open_episode = None

    def _send_chunk(self) -> None:
        """Send the current chunk to the learner, or drop it and log only its episodes."""
        assert self._stream
        (actor, channel), self._has_begun_chunk = self._stream, False
        steps, chunk = actor.unsent_steps, actor.flush()
        if self._state.is_live and (self._is_paced or channel.has_room(count_in_progress=False)):
            channel.send(chunk)
            return
        channel.drop()
        self._count_dropped(steps)
        for episode in Chunk(chunk).episodes:
            self._log_episode(episode)

    def _episode(self, step: Step, time_step: TimeStep) -> Episode:
        """Return the episode's totals up to and including `step`."""
        truncated, rank = bool(time_step.truncated[0]), float(self._rank[0])
        return Episode(0, step.score, step.length, truncated, rank, time_step.info[0])

    def _log_episode(self, episode: Episode) -> None:
        """Queue the totals of an episode whose end is in no chunk, for the learner to log."""
        self._state.stats.episodes.append((self.slot.number, episode))

    def _count_dropped(self, steps: int) -> None:
        self.dropped_steps += steps
        self._state.stats.dropped_steps += steps
