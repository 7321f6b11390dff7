"""The server's table of thin clients. It is independent of gRPC, which rpc_handler.py adds."""

import logging

from rbi.config.config import Config
from rbi.errors import RbiError
from rbi.interfaces import Arrays
from rbi.remote.client_session import ClientSession, ServerState, client_config
from rbi.remote.translation import Translator
from rbi.remote.wire import Call, Reply, split_action
from rbi.runs.directory import RunDirectory
from rbi.runs.packing import unpack
from rbi.runtime.actor.channel import WeightsCache
from rbi.runtime.common.messages import ACTOR, ClientStats
from rbi.runtime.workers.loop import find_session, is_current
from rbi.store.store import Store

_log = logging.getLogger(__name__)


class ClientManager:
    """Admits clients, routes their calls to their sessions, and drops those that time out.

    It is not thread-safe: another thread may only set `run` and `is_finished`.
    """

    def __init__(self, max_clients: int, timeout: float) -> None:
        """Start with no run and no clients. A client is dropped after `timeout` silent seconds."""
        self.run: RunDirectory | None = None
        self.is_finished = False
        self._max_clients, self._timeout = max_clients, timeout
        self._state: ServerState | None = None
        self._clients: dict[str, ClientSession] = {}

    @property
    def is_empty(self) -> bool:
        return not self._clients

    def poll(self) -> None:
        """Track the learner, drop silent clients, and send the learner their statistics.

        Call this several times a second.
        """
        self._follow_learner()
        for client_id, client in list(self._clients.items()):
            if client.silence.seconds() > self._timeout:
                _log.warning(
                    "Client %d sent nothing for %g s, so its episode counts as truncated. If it is "
                    "just slow, raise --silence.",
                    client.slot.number,
                    self._timeout,
                )
                self._clients.pop(client_id).close()
        if (state := self._state) and state.is_live and state.stats != ClientStats():
            state.store.send("reports", state.stats.encode())
            state.stats = ClientStats()

    def handle(self, call: Call, arrays: Arrays) -> None:
        """Process a call and its observation `arrays`, admitting the client if it is new.

        An invalid call raises `RbiError` and changes nothing.
        """
        if call.leaving or self.is_finished:
            if client := self._clients.pop(call.client, None):
                _log.info("Client %d has left.", client.slot.number)
                client.close()
        elif state := self._state:
            step, translator = call.step, state.translator
            observation = translator.observation(arrays, terminated=bool(step and step.terminated))
            time_step = translator.time_step(observation, step) if step else None
            if client := self._clients.get(call.client) or self._admit(state, call):
                client.handle(call, observation, time_step)

    def reply(self, call: Call) -> tuple[Reply, Arrays] | None:
        """Return the reply and action for a handled call, or None if the client has to wait."""
        if call.leaving or self.is_finished:
            return Reply(state="finished" if self.is_finished else "ready"), {}
        if (client := self._clients.get(call.client)) is None or self._state is None:
            return None
        client.silence.restart()
        reply = Reply(state="ready")
        arrays: Arrays = {}
        if client.is_in_episode:
            if (action := client.action(self._clients.values())) is None:
                return None
            reply.action_layout, arrays = split_action(self._state.translator.action(action))
        reply.dropped_steps, client.dropped_steps = client.dropped_steps, 0
        return reply, arrays

    def has_client(self, call: Call) -> bool:
        """Return whether the caller has been admitted."""
        return call.client in self._clients

    def close(self) -> None:
        """Close every client's session, and send the learner the last statistics."""
        while self._clients:
            self._clients.popitem()[1].close()
        self.poll()

    def _admit(self, state: ServerState, call: Call) -> ClientSession | None:
        """Open a session for a new client. Return None if there is no learner to join yet."""
        if len(self._clients) >= self._max_clients:
            raise RbiError(
                f"The server is full, with {len(self._clients)} clients. Raise its --max-clients."
            )
        config = client_config(state.config, call)
        held = {client.slot.number for client in self._clients.values()}
        slot = Store(state.store.path).take_slot(ACTOR, held=held) if state.is_live else None
        if slot is None:
            return None
        try:
            client = self._clients[call.client] = ClientSession(state, config, call, slot)
        except BaseException:
            slot.lock.release()
            raise
        _log.info("Client %d has joined.", slot.number)
        return client

    def _follow_learner(self) -> None:
        """Detect that the learner has gone, and switch to the next one when it appears.

        Client sessions stay open in between, because real-time clients keep acting with the last
        weights.
        """
        if previous := self._state:
            previous.is_live = is_current(previous.store, previous.session)
        if (previous and previous.is_live) or not (self.run and (found := find_session(self.run))):
            return
        store, session = found
        config = Config.from_values(session.algorithm, session.game_id, session.config)
        if config.run.curriculum:
            _log.warning("The run's curriculum does not reach thin clients, only rbi's own actors.")
        self._state = ServerState(
            store, session, config, Translator(config), WeightsCache(store, unpack)
        )
        while self._clients:
            self._clients.popitem()[1].close(episode_continues=True)
        self._state.stats = previous.stats if previous else ClientStats()
