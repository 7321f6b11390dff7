"""Validation of `--ray ADDRESS`, done before a run is created and without importing Ray."""

import importlib.util
import socket
from collections.abc import Sequence

from rbi.config.overrides import Override
from rbi.errors import RbiError
from rbi.runtime.common.messages import Cluster
from rbi.runtime.launch.attach import checked_count

_CONNECT_TIMEOUT_SECONDS = 5
HOW_TO_JOIN = "This machine must first join the cluster: ray start --address=HOST:PORT --num-cpus=0"


def find_cluster(address: str, overrides: Sequence[Override]) -> Cluster:
    """Check that a Ray cluster is reachable at `address`, and return its description.

    `overrides` may set `actors.count`, the number of actors to start on it.
    """
    given = {override.key: override for override in overrides}
    if "actors.device" in given and given["actors.device"].value != "cpu":
        raise RbiError(f"{given['actors.device'].origin}: actors on Ray use CPUs. Leave it out.")
    actors = checked_count(given["actors.count"], 1) if "actors.count" in given else None
    if importlib.util.find_spec("ray") is None:
        raise RbiError("--ray needs Ray: pip install ray, or rbi's extra `ray`.")
    host, _, port = address.rpartition(":")
    is_host_port = host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16
    if address != "auto" and not is_host_port:
        raise RbiError(f"--ray takes the head's HOST:PORT, or auto, not {address!r}. {HOW_TO_JOIN}")
    if problem := why_unreachable(address):
        raise RbiError(
            f"No Ray cluster answers at {address}: {problem}. Start one with `ray start --head`, "
            "or check the address."
        )
    return Cluster(relay="rbi.remote.relay", address=address, actors=actors)


def why_unreachable(address: str) -> str | None:
    """Return why a TCP connection to `address` fails, or None if it works or is "auto".

    This takes seconds, whereas Ray itself would retry for many minutes.
    """
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection(
                (host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS
            ).close()
        except (OSError, UnicodeError) as error:
            return getattr(error, "strerror", None) or str(error)
    return None
