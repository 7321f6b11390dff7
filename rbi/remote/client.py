"""The thin client, for a simulator that runs its own loop. This module must not import torch."""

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

_CALL_TIMEOUT_SECONDS, _CLOSE_TIMEOUT_SECONDS = 30.0, 2.0
_RETRY_SECONDS, _WARN_AFTER_SECONDS = 0.05, 5.0
_CHANNEL_OPTIONS = {
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.enable_http_proxy": 0,  # A proxy would see the token.
}
_log = logging.getLogger(__name__)


class Client:
    """Connects one environment to a training run that is served by `rbi serve`.

    The client sends observations and rewards. The server runs the policy, returns the actions, and
    passes the experience on to the learner. Use a separate client for each environment and each
    thread. As a context manager, it closes itself on exit.

    A call that the server refuses raises `RbiError` and changes nothing, so it can be retried. Once
    the run has finished, `start` and `report` raise `RunFinished`.

    Example:
        ```python
        with rbi.Client("127.0.0.1:7420", token) as client:
            client.start(*env.reset())
            while client.report(*env.step(client.act())):
                pass
        ```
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
        """Create a client. It connects to the server on the first call of `start`.

        Args:
            address: The server's "HOST:PORT".
            token: The server's access token. Leading and trailing whitespace is ignored.
            tls: False for an unencrypted connection, True to trust the system's certificate
                authorities, or the path of a PEM file with the certificates to trust.
            real_time: If True, never wait for the learner to catch up. Steps that it has no room
                for are dropped, and counted in `dropped_steps`.
            rank: The exploration rank, from 0 (explores most) to 1 (least), which sets this
                client's epsilon as in Ape-X. By default the server spreads its clients evenly over
                that range.
            exploration: Overrides of the run's `exploration.*` settings for this client, such as
                `{"scale": 0.3}`.
            patience: Seconds to keep retrying when the server does not answer.

        Raises:
            RbiError: If grpcio is not installed, the token is empty, `rank` is out of range, or the
                PEM file can't be read.
        """
        wire.require_grpc()
        import grpc

        # A token that was read from a file may have a byte order mark.
        if not isinstance(token, str) or not (token := token.strip("\ufeff \t\r\n")):
            raise RbiError("Give the server's token as text. `rbi serve` prints its location.")
        self._call = _validated(
            Call,
            client=secrets.token_hex(16),
            number=0,
            real_time=real_time,
            rank=rank,
            exploration=wire.as_plain(exploration or {}),
        )
        self._address, self._patience = address, patience
        self._metadata = ((wire.TOKEN, token.encode()),)
        options = list(_CHANNEL_OPTIONS.items())
        if tls:
            credentials = grpc.ssl_channel_credentials(
                None if tls is True else _read_certificates(tls)
            )
            self._channel = grpc.secure_channel(address, credentials, options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._rpc = self._channel.unary_unary(wire.METHOD)
        self._action: Any = None
        self._score, self._length, self._is_closed = 0.0, 0, False
        self.dropped_steps = 0
        """How many of this client's steps did not reach the learner, mainly with `real_time`."""

    def start(self, observation: Any, info: Mapping[str, Any] | None = None) -> None:
        """Start an episode. If one is still in progress, it counts as truncated.

        Args:
            observation: The first observation, as Gymnasium's `reset` returns it.
            info: The info dict from `reset`. Only its `action_mask` is read.

        Raises:
            RunFinished: If the run has finished.
            RbiError: If the observation does not fit the run's space, the server refuses the call
                or does not answer within `patience`, or the client is closed.
        """
        self._request_action(observation, info, None)
        self._score, self._length = 0.0, 0

    def act(self) -> Any:
        """Return the action for the latest observation. This makes no network call.

        Returns:
            An action in the environment's own action space, ready for `env.step`.

        Raises:
            RbiError: If no episode is in progress.
        """
        if self._action is None:
            raise RbiError("No episode is in progress. Call start() first.")
        return self._action

    def report(
        self,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> bool:
        """Send the result of the last action, and fetch the next action.

        The arguments are what Gymnasium's `step` returns. Unless the client is `real_time`, this
        blocks while the learner is behind.

        Args:
            observation: The next observation.
            reward: The reward, as one finite number.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode was cut short, as by a time limit.
            info: The step's info dict, which may hold an `action_mask`. At the end of an episode,
                its numbers that `env.info_keys` names are logged.

        Returns:
            True if the episode continues. False if it has ended; call `start` for the next one.

        Raises:
            RunFinished: If the run has finished.
            RbiError: If no episode is in progress, the observation or reward is invalid, or the
                server refuses the call or does not answer within `patience`.
        """
        self.act()  # Raises unless an episode is in progress.
        ends = {"terminated": bool(terminated), "truncated": bool(truncated)}
        if (reward_value := _finite_number(reward)) is None:
            raise RbiError(f"The reward is {reward!r:.80}. Give one finite number.")
        last_info = info.items() if info and any(ends.values()) else ()
        numbers = {
            str(key): n for key, value in last_info if (n := _finite_number(value)) is not None
        }
        totals = {"score": self._score + reward_value, "length": self._length + 1}
        step = _validated(Step, reward=reward_value, info=numbers, **ends, **totals)
        self._request_action(observation, info, step)
        self._score, self._length = step.score, step.length
        return self._action is not None

    def close(self) -> None:
        """Have the server pass on the last steps and free this client's rank, then disconnect.

        An episode that is in progress counts as truncated. Closing twice does nothing.
        """
        import grpc

        if not self._is_closed:
            self._is_closed, self._action = True, None
            message = pack({}, self._call.model_dump() | {"leaving": True})
            with suppress(grpc.RpcError):
                self._rpc(message, timeout=_CLOSE_TIMEOUT_SECONDS, metadata=self._metadata)
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request_action(
        self, observation: Any, info: Mapping[str, Any] | None, step: Step | None
    ) -> None:
        """Send an observation, repeat the call while told to wait, and store the next action."""
        if self._is_closed:
            raise RbiError("This client is closed. Make a new one.")
        arrays: Arrays = wire.as_arrays(OBSERVATION, observation)
        if info and (mask := info.get(MASK)) is not None:
            arrays = {**arrays, MASK: np.hstack(mask if isinstance(mask, tuple) else [mask]) != 0}
        self._call.number += 1
        message = pack(arrays, self._call.model_copy(update={"step": step}).model_dump())
        reply = Reply(state="wait")
        while reply.state == "wait":
            response = self._send(message)
            reply = Reply.model_validate(response.values)
            self.dropped_steps += reply.dropped_steps
        if reply.state == "finished":
            raise RunFinished(f"The run at {self._address} has finished.")
        self._action = wire.join_action(reply.action_layout, response.arrays)

    def _send(self, message: bytes) -> Packed:
        """Make one RPC, retrying transient errors for up to `patience` seconds."""
        import grpc

        started, has_warned = time.monotonic(), False
        while True:
            try:
                return unpack(
                    self._rpc(message, timeout=_CALL_TIMEOUT_SECONDS, metadata=self._metadata)
                )
            except grpc.RpcError as error:
                code, details = error.code().name, error.details() or ""
            if reason := _fatal_error(code, details, len(message)):
                raise RbiError(f"{self._address}: {reason}")
            problem = f"No server answers at {self._address} ({details})."
            advice = "Check the address, that `rbi serve` runs, and that both or neither use TLS."
            if (waited := time.monotonic() - started) >= self._patience:
                raise RbiError(f"{problem} {advice}")
            if waited > _WARN_AFTER_SECONDS and not has_warned:
                _log.warning("%s Waiting up to %g s. %s", problem, self._patience, advice)
                has_warned = True
            time.sleep(_RETRY_SECONDS)


def _fatal_error(code: str, details: str, size: int) -> str | None:
    """Return the message to raise for a gRPC error, or None if the call is worth retrying."""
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


def _finite_number(value: Any) -> float | None:
    """Return `value` as a float if it is exactly one finite number, or else None."""
    with suppress(TypeError, ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf" and math.isfinite(array.item()):
            return float(array.item())
    return None


def _validated(model: Any, **values: Any) -> Any:
    """Build a pydantic `model`, raising `RbiError` if the values are invalid."""
    try:
        return model(**values)
    except ValidationError as error:
        raise RbiError(wire.describe_error(error)) from None


def _read_certificates(path: str | os.PathLike[str]) -> bytes:
    try:
        if b"BEGIN CERTIFICATE" in (data := Path(path).expanduser().read_bytes()):
            return data
    except OSError as error:
        raise RbiError(f"{path} can't be read: {error.strerror}. Check tls=.") from error
    raise RbiError(f"{path} holds no certificate. Give tls= a PEM file.")
