"""The server's thin clients: admitted, answered, and seen off. It knows nothing of gRPC."""

import logging

from rbi.config.config import Config
from rbi.errors import RbiError
from rbi.interfaces import Arrays
from rbi.remote.client_session import ClientSession, ServerState, own_config
from rbi.remote.translation import Translator
from rbi.remote.wire import ACTION, Call, Reply
from rbi.runs.directory import RunDirectory
from rbi.runs.packing import unpack
from rbi.runtime.actor.channel import WeightsCache
from rbi.runtime.common.messages import ACTOR, ClientStats
from rbi.runtime.workers.loop import find_session, is_current
from rbi.store.store import Store

_log = logging.getLogger(__name__)


class ClientManager:
    """One thread alone may use it, but for setting `run` and `is_finished`."""

    def __init__(self, most_clients: int, silence: float) -> None:
        self.run: RunDirectory | None = None
        self.is_finished = False
        self._most_clients, self._silence = most_clients, silence
        self._sitting: ServerState | None = None
        self._guests: dict[str, ClientSession] = {}

    @property
    def is_empty(self) -> bool:
        return not self._guests

    def poll(self) -> None:
        """Call this several times a second."""
        self._follow_learner()
        for name, guest in list(self._guests.items()):
            if guest.silence.seconds() > self._silence:
                _log.warning(
                    "Client %d was silent for %g s, so its episode counts as cut off. If it is "
                    "only slow, raise --silence.",
                    guest.slot.number,
                    self._silence,
                )
                self._guests.pop(name).leave()
        if (sitting := self._sitting) and sitting.is_live and sitting.tally != ClientStats():
            sitting.store.send("reports", sitting.tally.encode())
            sitting.tally = ClientStats()

    def hear(self, call: Call, sent: Arrays) -> None:
        """Take in a call. One that is wrong is raised, and changes nothing."""
        if call.leaving or self.is_finished:
            if guest := self._guests.pop(call.client, None):
                _log.info("Client %d has left.", guest.slot.number)
                guest.leave()
        elif sitting := self._sitting:
            step, translator = call.step, sitting.translator
            seen = translator.observation(sent, terminated=bool(step and step.terminated))
            time_step = translator.time_step(seen, step) if step else None
            if guest := self._guests.get(call.client) or self._admit(sitting, call):
                guest.take(call, seen, time_step)

    def answer(self, call: Call) -> tuple[Reply, Arrays] | None:
        """For a call that was heard. None if its client has to wait."""
        if call.leaving or self.is_finished:
            return Reply(state="finished" if self.is_finished else "ready"), {}
        if (guest := self._guests.get(call.client)) is None or self._sitting is None:
            return None
        guest.silence.restart()
        arrays = {}
        if guest.is_in_episode:
            if (action := guest.action()) is None:
                return None
            arrays[ACTION] = self._sitting.translator.action(action)
        dropped, guest.dropped_steps = guest.dropped_steps, 0
        return Reply(state="ready", dropped_steps=dropped), arrays

    def knows(self, call: Call) -> bool:
        return call.client in self._guests

    def close(self) -> None:
        while self._guests:
            self._guests.popitem()[1].leave()
        self.poll()

    def _admit(self, sitting: ServerState, call: Call) -> ClientSession | None:
        if len(self._guests) >= self._most_clients:
            raise RbiError(f"The server has {len(self._guests)} clients. Raise its --max-clients.")
        config = own_config(sitting.config, call)
        held = {guest.slot.number for guest in self._guests.values()}
        slot = Store(sitting.store.path).take_slot(ACTOR, held=held) if sitting.is_live else None
        if slot is None:
            return None
        try:
            guest = self._guests[call.client] = ClientSession(sitting, config, call, slot)
        except BaseException:
            slot.lock.release()
            raise
        _log.info("Client %d has joined.", slot.number)
        return guest

    def _follow_learner(self) -> None:
        """Guests stay while it is gone, since those in real time go on with the last weights."""
        if before := self._sitting:
            before.is_live = is_current(before.store, before.session)
        if (before and before.is_live) or not (self.run and (found := find_session(self.run))):
            return
        store, session = found
        config = Config.from_values(session.algorithm, session.game_id, session.config)
        self._sitting = ServerState(
            store, session, config, Translator(config), WeightsCache(store, unpack)
        )
        while self._guests:
            self._guests.popitem()[1].leave(goes_on=True)
        self._sitting.tally = before.tally if before else ClientStats()
