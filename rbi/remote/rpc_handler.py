"""The gRPC end of the server: who may call, how often, and with how much."""

import asyncio
import hmac
import logging
import time
from typing import Any, NoReturn

import grpc
from pydantic import ValidationError

from rbi.errors import DamagedError, RbiError
from rbi.interfaces import Arrays
from rbi.remote import wire
from rbi.remote.client_manager import ClientManager
from rbi.remote.wire import Call, Reply
from rbi.runs.packing import pack, unpack
from rbi.runtime.system.timers import Backoff

_LONGEST_REFUSAL = 1000
"""gRPC carries it in a header."""
_WARN_SECONDS = 5.0
_log = logging.getLogger(__name__)


class TokenBucket:
    """So many calls a second, of which a second's worth may be saved up."""

    def __init__(self, rate: float) -> None:
        self.rate, self._most = rate, max(rate, 1.0)
        self._left, self._since = self._most, time.monotonic()

    def spend(self) -> bool:
        now = time.monotonic()
        self._left, self._since = min(self._left + (now - self._since) * self.rate, self._most), now
        self._left -= (allowed := self._left >= 1)
        return allowed


class RpcHandler(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, reception: ClientManager, token: str, rate: float) -> None:
        self._reception, self._token = reception, token.encode()
        self._calls, self._warnings = TokenBucket(rate), TokenBucket(1 / _WARN_SECONDS)
        self._step = grpc.unary_unary_rpc_method_handler(self._answer)
        # As streams, these answer before a message is read.
        self._stranger = grpc.stream_unary_rpc_method_handler(self._refuse_stranger)
        self._hasty = grpc.stream_unary_rpc_method_handler(self._refuse_haste)

    def service(self, details: Any) -> Any:
        """The token comes first, so that strangers can't use up the clients' allowance."""
        shown = dict(details.invocation_metadata or ()).get(wire.TOKEN, b"")
        if not hmac.compare_digest(shown, self._token):
            return self._stranger
        if details.method != wire.METHOD:
            return None
        return self._step if self._calls.spend() else self._hasty

    async def _answer(self, message: bytes, context: Any) -> bytes:
        try:
            reply, arrays = await self._hold(*_read(message))
        except RbiError as error:
            await self._refuse(context, grpc.StatusCode.INVALID_ARGUMENT, str(error))
        return pack(arrays, reply.model_dump())

    async def _hold(self, call: Call, sent: Arrays) -> tuple[Reply, Arrays]:
        reception, backoff = self._reception, Backoff()
        deadline = time.monotonic() + wire.HOLD_SECONDS
        reception.hear(call, sent)
        while (answer := reception.answer(call)) is None:
            if time.monotonic() > deadline:
                return Reply(state="wait"), {}
            await asyncio.sleep(backoff.next_nap())
            if not reception.knows(call):  # A learner may have come.
                reception.hear(call, sent)
        return answer

    async def _refuse_stranger(self, _: Any, context: Any) -> NoReturn:
        reason = "The token is wrong. `rbi serve` says at its start where the right one lies."
        await self._refuse(context, grpc.StatusCode.UNAUTHENTICATED, reason)

    async def _refuse_haste(self, _: Any, context: Any) -> NoReturn:
        reason = f"The server takes {self._calls.rate:g} calls a second. Raise its --max-rate."
        await self._refuse(context, grpc.StatusCode.UNAVAILABLE, reason)

    async def _refuse(self, context: Any, code: Any, reason: str) -> NoReturn:
        reason = "".join(one if one.isprintable() else " " for one in reason[:_LONGEST_REFUSAL])
        if self._warnings.spend():
            _log.warning("A call from %s is refused. %s", context.peer(), reason)
        await context.abort(code, reason)
        raise AssertionError("abort raises")


def _read(message: bytes) -> tuple[Call, Arrays]:
    try:
        arrays, values = unpack(message)
        return Call.model_validate(values), arrays
    except ValidationError as error:
        raise RbiError(wire.first_problem(error)) from error
    except DamagedError as error:
        raise RbiError(f"The message is damaged: {error}. Send it with rbi.Client.") from error
