"""The thin client, for a simulator that owns its loop. It imports no torch."""

import logging
import math
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, SupportsFloat

import numpy as np
from pydantic import ValidationError

from rbi.errors import RbiError, RunFinished
from rbi.interfaces import MASK, OBSERVATION, Arrays
from rbi.remote import wire
from rbi.remote.wire import Call, Reply, Step
from rbi.runs.packing import Packed, pack, unpack

_CALL_SECONDS, _LEAVE_SECONDS = 30.0, 2.0
_RETRY_SECONDS, _QUIET_SECONDS = 0.05, 5.0
_OPTIONS = {
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.enable_http_proxy": 0,  # A proxy would see the token.
}
_log = logging.getLogger(__name__)


class Client:
    """Plays one environment for the run that `rbi serve` serves. Use one for each, and each thread.

    A call that is refused raises `RbiError` and changes nothing, so it can be made again. Once the
    run has finished, `start` and `report` raise `RunFinished`.
    """

    def __init__(
        self,
        address: str,
        token: str,
        *,
        tls: bool | str | os.PathLike[str] = False,
        real_time: bool = False,
        rank: float | None = None,
        exploration: Mapping[str, Any] | None = None,
        patience: float = 600.0,
    ) -> None:
        """Connects at its first call.

        Args:
            address: "HOST:PORT" of the server.
            token: The server's. Space around it does not count.
            tls: True trusts the system's authorities; a path, the certificates in that PEM file.
            real_time: Never wait for the learner, but drop the steps that it has no room for.
            rank: Its place on the exploration ladder, from 0 to 1. By default, the next free one.
            exploration: Its own `exploration.*` settings, such as {"scale": 0.3}.
            patience: Seconds to wait for a server that does not answer.
        """
        wire.require_grpc()
        import grpc

        if not isinstance(token, str) or not (token := token.strip("\ufeff \t\r\n")):
            raise RbiError("Give the server's token as text. `rbi serve` says where it lies.")
        own = {
            "real_time": real_time,
            "rank": rank,
            "exploration": wire.as_plain(exploration or {}),
        }
        self._call = _checked(Call, client=secrets.token_hex(16), number=0, **own)
        self._address, self._patience = address, patience
        self._metadata = ((wire.TOKEN, token.encode()),)
        options = list(_OPTIONS.items())
        if tls:
            credentials = grpc.ssl_channel_credentials(None if tls is True else _certificates(tls))
            self._channel = grpc.secure_channel(address, credentials, options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._ask = self._channel.unary_unary(wire.METHOD)
        self._action: Any = None
        self._score, self._length, self._is_closed = 0.0, 0, False
        self.dropped_steps = 0
        """With `real_time`, its steps that did not reach the learner."""

    def start(self, observation: Any, info: Mapping[str, Any] | None = None) -> None:
        """Start an episode. One that has not ended counts as cut off.

        The arguments are what Gymnasium's `reset` returns. `info` may hold an `action_mask`.
        """
        self._exchange(observation, info, None)
        self._score, self._length = 0.0, 0

    def act(self) -> Any:
        """The action for the latest observation, in the environment's own space."""
        if self._action is None:
            raise RbiError("No episode is under way. Call start() first.")
        return self._action

    def report(
        self,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> bool:
        """Tell what that action led to, as Gymnasium's `step` does. True if the episode goes on."""
        self.act()
        ends = {"terminated": bool(terminated), "truncated": bool(truncated)}
        if (earned := _number(reward)) is None:
            raise RbiError(f"The reward is {reward!r:.80}. Give one finite number.")
        last_info = info.items() if info and any(ends.values()) else ()
        numbers = {str(key): n for key, value in last_info if (n := _number(value)) is not None}
        totals = {"score": self._score + earned, "length": self._length + 1}
        step = _checked(Step, reward=earned, info=numbers, **ends, **totals)
        self._exchange(observation, info, step)
        self._score, self._length = step.score, step.length
        return self._action is not None

    def close(self) -> None:
        """Hand over the last steps, and free its place on the ladder."""
        import grpc

        if not self._is_closed:
            self._is_closed, self._action = True, None
            goodbye = pack({}, self._call.model_dump() | {"leaving": True})
            with suppress(grpc.RpcError):
                self._ask(goodbye, timeout=_LEAVE_SECONDS, metadata=self._metadata)
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(
        self, observation: Any, info: Mapping[str, Any] | None, step: Step | None
    ) -> None:
        if self._is_closed:
            raise RbiError("This client is closed. Make a new one.")
        arrays: Arrays = wire.as_arrays(OBSERVATION, observation)
        if info and (mask := info.get(MASK)) is not None:
            arrays = {**arrays, MASK: np.hstack(mask if isinstance(mask, tuple) else [mask]) != 0}
        self._call.number += 1
        message = pack(arrays, self._call.model_copy(update={"step": step}).model_dump())
        reply = Reply(state="wait")
        while reply.state == "wait":
            answer = self._send(message)
            reply = Reply.model_validate(answer.values)
            self.dropped_steps += reply.dropped_steps
        if reply.state == "finished":
            raise RunFinished(f"The run at {self._address} has finished.")
        action = answer.arrays.get(wire.ACTION)
        self._action = action.item() if action is not None and not action.ndim else action

    def _send(self, message: bytes) -> Packed:
        import grpc

        began, told = time.monotonic(), False
        while True:
            try:
                return unpack(self._ask(message, timeout=_CALL_SECONDS, metadata=self._metadata))
            except grpc.RpcError as error:
                code, details = error.code().name, error.details() or ""
            if refusal := _refusal(code, details, len(message)):
                raise RbiError(f"{self._address}: {refusal}")
            silent = f"No server answers at {self._address} ({details})."
            advice = "Check the address, that `rbi serve` runs, and that both or neither use TLS."
            if (waited := time.monotonic() - began) >= self._patience:
                raise RbiError(f"{silent} {advice}")
            if waited > _QUIET_SECONDS and not told:
                _log.warning("%s Waiting up to %g s. %s", silent, self._patience, advice)
                told = True
            time.sleep(_RETRY_SECONDS)


def _refusal(code: str, details: str, size: int) -> str | None:
    """None if it is worth trying again."""
    if "CERTIFICATE_VERIFY_FAILED" in details or "Hostname Verification" in details:
        return (
            "The server's certificate is not trusted, or is not for this host name. Give its "
            f"authority's file as tls=PATH. ({details})"
        )
    if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:
        return (
            f"A message of {size:,} bytes is too large for the server. Send a smaller observation, "
            f"or raise its --max-message-mb. ({details})"
        )
    return None if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED") else details


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf" and math.isfinite(array.item()):
            return float(array.item())
    return None


def _checked(model: Any, **values: Any) -> Any:
    try:
        return model(**values)
    except ValidationError as error:
        raise RbiError(wire.first_problem(error)) from None


def _certificates(path: str | os.PathLike[str]) -> bytes:
    try:
        if b"BEGIN CERTIFICATE" in (data := Path(path).expanduser().read_bytes()):
            return data
    except OSError as error:
        raise RbiError(f"{path} can't be read: {error.strerror}. Check tls=.") from error
    raise RbiError(f"{path} holds no certificate. Give tls= a PEM file.")
