"""Ray nodes on one machine, each with its own network, processes and ramdisk.

Nothing in them can reach beyond the testbed, and the head's folder is hidden from the others.
"""

import json
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

ADDRESS = "10.0.0.1:6379"
_NEW_NAMESPACES = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_ROOT = ["unshare", "--user", "--map-root-user"]
_START_SECONDS = 180
_RAY_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # Each node would count the whole machine's memory.
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",  # Ray would let any other work on this machine starve its workers.
}


def is_possible() -> bool:
    """Return whether a testbed can run here. It needs user namespaces and iproute2."""
    with suppress(OSError):
        trial = [*_ROOT, *_NEW_NAMESPACES, "ip", "link", "add", "name", "one", "type", "veth"]
        return subprocess.run(trial, capture_output=True).returncode == 0
    return False


class Node:
    """A set of Linux namespaces that acts as one machine.

    Its first process only waits. When that process ends, the kernel ends all the others.
    """

    def __init__(self, prefix: list[str]) -> None:
        wait = ["sh", "-c", "mount -t tmpfs none /dev/shm && ip link set lo up && echo && exec cat"]
        self._holder = subprocess.Popen(
            [*prefix, *_NEW_NAMESPACES, *wait],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if not (self._holder.stdout and self._holder.stdout.readline()):
            raise OSError("A node's namespaces could not be made.")
        self.first = psutil.Process(self._holder.pid).children()[0]
        self.user_prefix = ["nsenter", f"--target={self.first.pid}", "-U", "--preserve-credentials"]
        settings = ["env", *map("=".join, _RAY_SETTINGS.items())]
        self.under = [*self.user_prefix, "--net", "--mount", "--pid", "--wd=.", *settings]
        """The prefix that runs a command line on this node."""

    def run(self, *command: object) -> str:
        """Run a command on the node, and return its output."""
        arguments = [*self.under, *map(str, command)]
        done = subprocess.run(arguments, capture_output=True, text=True, timeout=_START_SECONDS)
        if done.returncode:
            raise OSError(f"{command} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def ip(self, words: str) -> str:
        """Run `ip` on the node's network, but outside its PID namespace, to see other nodes."""
        command = [*self.user_prefix, "--net", "ip", *words.split()]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def start_ray(self, address: str, cpus: int, *options: str) -> None:
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", *options]
        ray += [f"--node-ip-address={address}", f"--num-cpus={cpus}", "--num-gpus=0"]
        ray += ["--object-store-memory=400000000", "--include-log-monitor=false"]
        # Ray's processes would hold a pipe open.
        logged = 'if ! "$@" >/dev/shm/start.log 2>&1; then cat /dev/shm/start.log; exit 1; fi'
        self.run("sh", "-c", logged, "sh", *ray)

    def traffic(self) -> tuple[int, int]:
        """Return the bytes that the node has received and sent."""
        counts = json.loads(self.ip("-json -stats link show eth0"))[0]["stats64"]
        return counts["rx"]["bytes"], counts["tx"]["bytes"]

    def processes(self) -> list[psutil.Process]:
        return self.first.children(recursive=True)

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.first.kill()
        if self._holder.returncode is None:
            self._holder.communicate(timeout=_START_SECONDS)


class Testbed:
    """A Ray cluster whose head node has no CPUs for actors.

    Run the learner on the head, with its run and store in `folder`, which other nodes can't see.
    """

    __test__ = False

    def __init__(self, folder: Path) -> None:
        self._folder, self._nodes = folder, list[Node]()

    def __enter__(self) -> Self:
        self.head = Node(_ROOT)
        try:
            self.head.ip("link add name hub type bridge")
            self.head.ip("address add 10.0.0.1/24 dev hub")
            self.head.ip("link set hub up")
            head = ["--head", "--include-dashboard=false", "--temp-dir=/dev/shm/ray"]
            self.head.start_ray("10.0.0.1", 0, *head)
        except BaseException:
            self.head.kill()
            raise
        return self

    def add_node(self, cpus: int) -> Node:
        """Create a node, connect it to the head's bridge, and start Ray on it."""
        self._nodes.append(node := Node([*self.head.user_prefix, "unshare"]))
        number = len(self._nodes) + 1
        self.head.ip(f"link add name to{number} type veth peer name eth0 netns {node.first.pid}")
        self.head.ip(f"link set to{number} master hub up")
        node.ip(f"address add 10.0.0.{number}/24 dev eth0")
        node.ip("link set eth0 up")
        node.run("mount", "-t", "tmpfs", "none", self._folder)
        node.start_ray(f"10.0.0.{number}", cpus, f"--address={ADDRESS}")
        return node

    def __exit__(self, *_: object) -> None:
        for node in (*self._nodes, self.head):
            node.kill()
