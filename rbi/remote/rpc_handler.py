"""The server's gRPC handler: authentication, rate limiting, and parsing of calls."""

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

_MAX_ERROR_LENGTH = 1000
"""Error messages are cut to this many characters, because gRPC sends them in a header."""
_WARN_SECONDS = 5.0
_log = logging.getLogger(__name__)


class TokenBucket:
    """A rate limiter that allows `rate` events a second, in bursts of up to one second's worth."""

    def __init__(self, rate: float) -> None:
        self.rate, self._capacity = rate, max(rate, 1.0)
        self._tokens, self._refilled_at = self._capacity, time.monotonic()

    def try_acquire(self) -> bool:
        """Count one event and return True, or return False if that would exceed the rate."""
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._refilled_at) * self.rate, self._capacity)
        self._refilled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class RpcHandler(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Checks each call's token and the rate limit, and passes it to the `ClientManager`."""

    def __init__(self, manager: ClientManager, token: str, rate: float) -> None:
        self._manager, self._token = manager, token.encode()
        self._call_limit, self._warning_limit = TokenBucket(rate), TokenBucket(1 / _WARN_SECONDS)
        self._step = grpc.unary_unary_rpc_method_handler(self._handle_step)
        # These are streaming handlers, so that they can refuse before the message is read.
        self._bad_token = grpc.stream_unary_rpc_method_handler(self._refuse_bad_token)
        self._over_rate = grpc.stream_unary_rpc_method_handler(self._refuse_over_rate)

    def service(self, details: Any) -> Any:
        """Choose the handler for an incoming call. gRPC calls this.

        The token is checked first, so that unauthenticated calls can't use up the rate limit.
        """
        token = dict(details.invocation_metadata or ()).get(wire.TOKEN, b"")
        if not hmac.compare_digest(token, self._token):
            return self._bad_token
        if details.method != wire.METHOD:
            return None
        return self._step if self._call_limit.try_acquire() else self._over_rate

    async def _handle_step(self, message: bytes, context: Any) -> bytes:
        try:
            reply, arrays = await self._wait_for_reply(*_parse(message))
        except RbiError as error:
            await self._refuse(context, grpc.StatusCode.INVALID_ARGUMENT, str(error))
        return pack(arrays, reply.model_dump())

    async def _wait_for_reply(self, call: Call, arrays: Arrays) -> tuple[Reply, Arrays]:
        """Handle a call and wait for its reply. After `HOLD_SECONDS`, tell the client to retry."""
        manager, backoff = self._manager, Backoff()
        deadline = time.monotonic() + wire.HOLD_SECONDS
        manager.handle(call, arrays)
        await asyncio.sleep(0)  # Calls that have arrived with this one then act in its batch.
        while (result := manager.reply(call)) is None:
            if time.monotonic() > deadline:
                return Reply(state="wait"), {}
            await asyncio.sleep(backoff.next_delay())
            if not manager.has_client(call):  # It had no learner to join, but one may be up now.
                manager.handle(call, arrays)
        return result

    async def _refuse_bad_token(self, _: Any, context: Any) -> NoReturn:
        reason = "The token is wrong. `rbi serve` prints the right one's location when it starts."
        await self._refuse(context, grpc.StatusCode.UNAUTHENTICATED, reason)

    async def _refuse_over_rate(self, _: Any, context: Any) -> NoReturn:
        reason = f"The server allows {self._call_limit.rate:g} calls a second. Raise --max-rate."
        await self._refuse(context, grpc.StatusCode.UNAVAILABLE, reason)

    async def _refuse(self, context: Any, code: Any, reason: str) -> NoReturn:
        """Abort the call with an error, and log a warning unless one was logged recently."""
        reason = "".join(char if char.isprintable() else " " for char in reason[:_MAX_ERROR_LENGTH])
        if self._warning_limit.try_acquire():
            _log.warning("A call from %s was refused. %s", context.peer(), reason)
        await context.abort(code, reason)
        raise AssertionError("abort raises")


def _parse(message: bytes) -> tuple[Call, Arrays]:
    """Decode a message into the call and its observation arrays, or raise `RbiError`."""
    try:
        arrays, values = unpack(message)
        return Call.model_validate(values), arrays
    except ValidationError as error:
        raise RbiError(wire.describe_error(error)) from error
    except DamagedError as error:
        raise RbiError(f"The message is damaged: {error}. Send it with rbi.Client.") from error
