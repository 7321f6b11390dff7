"""Builds a step's graph into a shared library in another process, and keeps it in a cache."""

import hashlib
import json
import logging
import os
import platform
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from rbi.runtime.system.devices import processor
from rbi.runtime.system.process import ParentDeathPipe, python_command, python_environment

REQUEST, LIBRARY, PROBLEM, _OUTPUT = "request.json", "step.so", "problem.txt", "output.txt"
"""The files in a build's directory."""
_RECIPE = [Path(__file__).with_name(name) for name in ("main.py", "rewrites.py")]
_LOWEST_PRIORITY = 19
_BUILDING, _ABANDONED_SECONDS = "building-", 7 * 24 * 3600
_log = logging.getLogger(__name__)


class BuildError(Exception):
    """A step could not be compiled, for the reason that the message gives."""


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rbi" / "steps"


def require_compiler() -> None:
    """Raise BuildError unless the C++ compiler that torch would use is installed."""
    name = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
    if not shutil.which(name):
        raise BuildError(f"there is no C++ compiler {name!r}. Install it, or name another in CXX")


class Build:
    """The shared library for one graph, on this processor. It is built unless the cache has it."""

    def __init__(self, code: str, inputs: Sequence[Tensor]) -> None:
        layouts = [(one.shape, one.stride(), str(one.dtype).partition(".")[2]) for one in inputs]
        is_parallel = torch.get_num_threads() > 1
        self._request = json.dumps({"code": code, "inputs": layouts, "is_parallel": is_parallel})
        recipe = [path.read_text() for path in _RECIPE]
        key = json.dumps([self._request, recipe, torch.__version__, processor()])
        self.path = cache_directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
        self._process: subprocess.Popen[bytes] | None = None

    def poll(self, is_urgent: bool) -> bool:
        """Start the build if it is needed, and return whether `path` is ready.

        Unless it `is_urgent`, it gets only the CPU time that the run leaves free.

        Raises:
            BuildError: It has failed.
        """
        if self._process is None:
            if self.path.exists():
                return True
            self._start(niceness=0 if is_urgent else _LOWEST_PRIORITY)
        assert self._process
        if (status := self._process.poll()) is None:
            return False
        try:
            if status:
                _log.debug("%s", (self._folder / _OUTPUT).read_text(errors="replace"))
                problem = self._folder / PROBLEM
                reason = problem.read_text() if problem.exists() else f"exit status {status}"
                raise BuildError(f"compiling it failed ({reason})")
            (self._folder / LIBRARY).replace(self.path)
            return True
        finally:
            self.close()

    def close(self) -> None:
        """End the build if it is still running, and remove what it left."""
        if self._process:
            if self._process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
            self._pipe.close()
            shutil.rmtree(self._folder, ignore_errors=True)
            self._process = None

    def _start(self, niceness: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # A killed learner leaves its folder. Other nodes may share the cache, so only age tells.
        for folder in self.path.parent.glob(f"{_BUILDING}*"):
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(folder)
        self._folder = Path(tempfile.mkdtemp(dir=self.path.parent, prefix=_BUILDING))
        (self._folder / REQUEST).write_text(self._request)
        self._pipe = ParentDeathPipe()
        with (self._folder / _OUTPUT).open("wb") as output:
            self._process = subprocess.Popen(
                [*python_command(f"{__package__}.main"), str(self._folder), str(niceness)],
                env=python_environment() | self._pipe.environment,
                pass_fds=[self._pipe.descriptor],
                process_group=0,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
