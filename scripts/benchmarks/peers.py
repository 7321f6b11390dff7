"""The libraries that rbi is compared with (its peers), run in virtual environments of their own."""

import json
import subprocess
import sys
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

_PROGRAM = Path(__file__).with_name("peer_program.py")


class Peers:
    """Calls the functions of peer_program.py in a subprocess, installing the peers on first use."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def call(self, function: str, **arguments: Any) -> Any:
        """Return the first result of a function of peer_program.py."""
        with self.serving(function, **arguments) as next_result:
            return next_result()

    @contextmanager
    def serving(self, function: str, **arguments: Any) -> Iterator[Callable[[], Any]]:
        """Yield a function that has the peer compute its next result. Between calls it is idle."""
        command = [self._python(function), "-P", str(_PROGRAM), function, json.dumps(arguments)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

            def next_result() -> Any:
                assert peer.stdin and peer.stdout
                peer.stdin.write(b"\n")
                peer.stdin.flush()
                return json.loads(
                    peer.stdout.readline() or sys.exit(f"The peer {function} failed.")
                )

            yield next_result

    def _python(self, function: str) -> str:
        """Return the Python that can run `function`, creating its environment if necessary."""
        name = "torchrl" if function == "torchrl" else "others"
        folder, wanted = self._folder / name, _requirements(name)
        python, stamp = str(folder / "bin/python"), folder / "installed"
        if not stamp.exists() or stamp.read_text().split() != wanted:
            print(f"Installing peers in {folder}.", file=sys.stderr)
            venv.create(folder, with_pip=True)
            install = [python, "-m", "pip", "install", "--quiet", *wanted]
            subprocess.run(install, check=True, stdout=sys.stderr)
            stamp.write_text("\n".join(wanted))
        return python


def _requirements(name: str) -> list[str]:
    if name == "torchrl":  # Its sum tree is compiled against one release of torch.
        return ["torchrl==0.14.0", "torch==2.14.1", "psutil"]
    same_as_ours = [
        f"{package}=={metadata.version(package).partition('+')[0]}"
        for package in ("torch", "ale-py")
    ]
    return [
        "stable-baselines3==2.9.2",
        "cpprb==11.0.0",
        "opencv-python-headless",
        "psutil",
        *same_as_ours,
    ]
