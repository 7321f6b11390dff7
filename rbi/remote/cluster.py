"""A Ray cluster as the user names it, checked before anything is started."""

import importlib.util
import socket
from collections.abc import Sequence

from rbi.config.overrides import Override
from rbi.errors import RbiError
from rbi.runtime.common.messages import Cluster
from rbi.runtime.launch.attach import own_number

_ANSWER_SECONDS = 5
HOW_TO_JOIN = "This machine has to be a node, as after: ray start --address=HOST:PORT --num-cpus=0"


def find_cluster(address: str, overrides: Sequence[Override]) -> Cluster:
    """`overrides` may give its number of actors."""
    given = {one.key: one for one in overrides}
    if "actors.device" in given and given["actors.device"].value != "cpu":
        raise RbiError(f"{given['actors.device'].origin}: actors on Ray use CPUs. Leave it out.")
    actors = own_number(given["actors.count"], 1) if "actors.count" in given else None
    if importlib.util.find_spec("ray") is None:
        raise RbiError("--ray needs Ray: pip install ray, or rbi's extra `ray`.")
    host, _, port = address.rpartition(":")
    is_plain = host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16
    if address != "auto" and not is_plain:
        raise RbiError(f"--ray takes the head's HOST:PORT, or auto, not {address!r}. {HOW_TO_JOIN}")
    if problem := why_unreachable(address):
        raise RbiError(
            f"No Ray cluster answers at {address}: {problem}. Start one with `ray start --head`, "
            "or check the address."
        )
    return Cluster(relay="rbi.remote.relay", address=address, actors=actors)


def why_unreachable(address: str) -> str | None:
    """Ray itself would try for many minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS).close()
        except (OSError, UnicodeError) as error:
            return getattr(error, "strerror", None) or str(error)
    return None
