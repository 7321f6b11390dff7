"""`rbi serve`: the gRPC server for thin clients, which runs beside a learner until it finishes."""

import asyncio
import ipaddress
import logging
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from rbi.config.config import Config
from rbi.envs.games import make_envs
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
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

_POLL_SECONDS = 0.1
_LINGER_SECONDS = 1.0
"""How long the server stays up after the run finishes, to tell clients that are connecting."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """The server's address, credentials and limits. Each field is a flag of `rbi serve`."""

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
    options: ServerOptions,
    patience: float,
    on_open: Callable[[], None],
) -> bool:
    """Serve thin clients until the run finishes (return True) or a signal arrives (return False).

    Args:
        find_live: Returns the run once its learner is live, and None before.
        wanted: What to call the run in messages until then.
        options: The server's address, credentials and limits.
        patience: Seconds to wait for a learner, at the start and after one exits.
        on_open: Called once the port is open.
    """
    manager = ClientManager(options.max_clients, options.silence)
    allow_many_files()
    with StopRequest() as stop, devices.torch_threads(1):

        def wait_until_finished() -> bool:
            if (found := wait_for_learner(find_live, wanted, patience, stop)) is None:
                return False
            _require_online_run(found[1])
            manager.run = run = found[0]
            return run_until_learner_exits(run, lambda: None, patience, stop, until_finished=True)

        return asyncio.run(_serve(manager, options, wait_until_finished, stop, on_open))


async def _serve(
    manager: ClientManager,
    options: ServerOptions,
    wait_until_finished: Callable[[], bool],
    stop: StopRequest,
    on_open: Callable[[], None],
) -> bool:
    """Run the server while `wait_until_finished` blocks in a thread, then let the clients leave."""
    server = await _start_server(manager, options)
    on_open()
    waiter = asyncio.ensure_future(asyncio.to_thread(wait_until_finished))
    try:
        while not waiter.done():
            manager.poll()
            await asyncio.sleep(_POLL_SECONDS)
        manager.is_finished = waiter.result()
        linger_until = time.monotonic() + _LINGER_SECONDS
        while manager.is_finished and stop.reason is None:
            if manager.is_empty and time.monotonic() > linger_until:
                break
            manager.poll()
            await asyncio.sleep(_POLL_SECONDS)
        return manager.is_finished
    finally:
        stop.request("the server's end")
        await server.stop(grace=_POLL_SECONDS)
        manager.close()


async def _start_server(manager: ClientManager, options: ServerOptions) -> Any:
    """Open the port and return the running gRPC server."""
    token, location = server_token(options.token_file)
    credentials = _tls_credentials(options.tls_cert, options.tls_key)
    is_loopback = _require_free_port(options.host, options.port)
    grpc_options = {
        "grpc.max_receive_message_length": int(options.max_message_mb * 2**20),
        "grpc.so_reuseport": 0,  # Or a second server would silently get half of the calls.
    }
    handler = RpcHandler(manager, token, options.max_rate)
    server = grpc.aio.server(handlers=[handler], options=list(grpc_options.items()))
    host = f"[{options.host}]" if ":" in options.host else options.host
    if credentials:
        port = server.add_secure_port(f"{host}:{options.port}", credentials)
    else:
        port = server.add_insecure_port(f"{host}:{options.port}")
    await server.start()
    tls = "with" if credentials else "without"
    _log.info("Serving on %s:%d, %s TLS. The token is in %s", host, port, tls, location)
    if not (credentials or is_loopback):
        _log.warning("Others on the network can read the token. Add --tls-cert and --tls-key.")
    return server


def _require_free_port(host: str, port: int) -> bool:
    """Raise unless the port can be bound, and return whether `host` is a loopback address.

    gRPC would fail too, but without saying why.
    """
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise RbiError(
            f"The server can't listen on {host}:{port}: {getattr(error, 'strerror', error)}. "
            "Choose another --host or --port."
        ) from error
    return ipaddress.ip_address(address[0]).is_loopback


def _tls_credentials(cert: Path | None, key: Path | None) -> Any:
    """Return gRPC credentials from a certificate and its key, or None if neither is given."""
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


def _require_online_run(session: Session) -> None:
    """Raise `RbiError` if the run can take no experience from clients."""
    config = Config.from_values(session.algorithm, session.game_id, session.config)
    with closing(make_envs(config.game, 1, config.run.env)) as envs:
        if isinstance(envs, OneAgentEnvs):
            raise RbiError(
                "A thin client has one agent, and this game has several. Use `rbi actors`."
            )
    if not takes_experience(config.build(envs.spaces)):
        raise RbiError("This run learns from a data set, so it takes no experience from clients.")
