"""`rbi serve`: a port beside a learner, open until the run has finished."""

import asyncio
import ipaddress
import logging
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from rbi.config.config import Config
from rbi.envs.games import probe_spaces
from rbi.errors import RbiError
from rbi.remote.client_manager import ClientManager
from rbi.remote.rpc_handler import RpcHandler
from rbi.remote.tokens import server_token
from rbi.runs.directory import RunDirectory
from rbi.runtime.common.messages import Session
from rbi.runtime.launch.attach import run_until_learner_exits, wait_for_learner
from rbi.runtime.launch.setup import takes_experience
from rbi.runtime.system import devices
from rbi.runtime.system.resources import allow_many_files
from rbi.runtime.system.signals import StopRequest

_TEND_SECONDS = 0.1
_FAREWELL_SECONDS = 1.0
"""For clients that are just connecting when the run finishes."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """Where clients come in, and on what terms. The options of `rbi serve` describe them."""

    host: str
    port: int
    token_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    max_message_mb: float
    max_rate: float
    max_clients: int
    silence: float


def serve(
    find_live: Callable[[], RunDirectory | None],
    wanted: str,
    door: ServerOptions,
    patience: float,
    on_open: Callable[[], None],
) -> bool:
    """True when the run has finished, false if a signal came first."""
    reception = ClientManager(door.max_clients, door.silence)
    allow_many_files()
    with StopRequest() as stop, devices.torch_threads(1):

        def keep_vigil() -> bool:
            if (found := wait_for_learner(find_live, wanted, patience, stop)) is None:
                return False
            _require_playable(found[1])
            reception.run = run = found[0]
            return run_until_learner_exits(run, lambda: None, patience, stop, until_finished=True)

        return asyncio.run(_serve(reception, door, keep_vigil, stop, on_open))


async def _serve(
    reception: ClientManager,
    door: ServerOptions,
    keep_vigil: Callable[[], bool],
    stop: StopRequest,
    on_open: Callable[[], None],
) -> bool:
    server = await _open(reception, door)
    on_open()
    vigil = asyncio.ensure_future(asyncio.to_thread(keep_vigil))
    try:
        while not vigil.done():
            reception.poll()
            await asyncio.sleep(_TEND_SECONDS)
        reception.is_finished = vigil.result()
        earliest = time.monotonic() + _FAREWELL_SECONDS
        while reception.is_finished and stop.reason is None:
            if reception.is_empty and time.monotonic() > earliest:
                break
            reception.poll()
            await asyncio.sleep(_TEND_SECONDS)
        return reception.is_finished
    finally:
        stop.request("the server's end")
        await server.stop(grace=_TEND_SECONDS)
        reception.close()


async def _open(reception: ClientManager, door: ServerOptions) -> Any:
    token, place = server_token(door.token_file)
    credentials = _credentials(door.tls_cert, door.tls_key)
    is_loopback = _require_free(door.host, door.port)
    options = {
        "grpc.max_receive_message_length": int(door.max_message_mb * 2**20),
        "grpc.so_reuseport": 0,  # Or a second server would silently get half of the calls.
    }
    gate = RpcHandler(reception, token, door.max_rate)
    server = grpc.aio.server(handlers=[gate], options=list(options.items()))
    host = f"[{door.host}]" if ":" in door.host else door.host
    if credentials:
        port = server.add_secure_port(f"{host}:{door.port}", credentials)
    else:
        port = server.add_insecure_port(f"{host}:{door.port}")
    await server.start()
    tls = "with" if credentials else "without"
    _log.info("Serving on %s:%d, %s TLS. The token is in %s", host, port, tls, place)
    if not (credentials or is_loopback):
        _log.warning("Others on the network can read the token. Add --tls-cert and --tls-key.")
    return server


def _require_free(host: str, port: int) -> bool:
    """gRPC would not say why it can't listen. Returns whether the host is this machine's alone."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise RbiError(
            f"The server can't listen on {host}:{port}: {getattr(error, 'strerror', error)}. "
            "Choose another --host or --port."
        ) from error
    return ipaddress.ip_address(address[0]).is_loopback


def _credentials(cert: Path | None, key: Path | None) -> Any:
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise RbiError("TLS needs both --tls-cert and --tls-key.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        return grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())])
    except OSError as error:
        raise RbiError(
            f"{cert} and {key} can't be used for TLS: {error.strerror}. Give a certificate and its "
            "key as PEM files, without a passphrase."
        ) from error


def _require_playable(session: Session) -> None:
    config = Config.from_values(session.algorithm, session.game_id, session.config)
    if not takes_experience(config.build(probe_spaces(config.game, config.run.env))):
        raise RbiError("This run learns from a data set, so clients can't play for it.")
