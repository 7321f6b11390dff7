"""An actor at work beside the store."""

from rbi.runs.packing import unpack
from rbi.runtime.actor_games import ActorGames
from rbi.runtime.messages import ACTOR, Role, Session
from rbi.runtime.seat import Newest, Seat
from rbi.store.mailbox import Mailbox, Slot

_AS_CONFIGURED = Role(name=ACTOR)


class ActorWorker:
    def __init__(
        self, mailbox: Mailbox, session: Session, slot: Slot, role: Role = _AS_CONFIGURED
    ) -> None:
        self._games = ActorGames(session, role, slot.number, slot.earlier_holders)
        self._seat = Seat(mailbox, session, self._games.source, Newest(mailbox, unpack))
        self.has_delivered = False

    def work(self) -> bool:
        """Step every environment once. False if the actor has to wait."""
        actor = self._games.actor
        if not actor.unsent_steps and not self._seat.begin_chunk(actor.load):
            return False
        if chunk := self._games.step():
            self._seat.send(chunk)
            self.has_delivered = True
        return True

    def close(self) -> None:
        self._games.close()
