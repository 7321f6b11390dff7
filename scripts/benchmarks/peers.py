"""The libraries that rbi is compared with (its peers), run in virtual environments of their own."""

import json
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

NAMES = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX", "rl_games": "rl_games, EnvPool"}
_REQUIREMENTS = {
    "torchrl": "torchrl==0.14.0 torch==2.14.1 psutil",  # It is compiled against that torch.
    "others": "stable-baselines3==2.9.2 sbx-rl==0.28.0 jax==0.10.2 rl-games==1.6.5 envpool==1.2.5 "
    "cpprb==11.0.0 opencv-python-headless",
}
"""By environment. "others" also sees rbi's own packages, so that both use one torch and one ALE."""


class Peers:
    """Calls the functions of peer_program.py in a subprocess, installing the peers on first use."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def call(self, function: str, **arguments: Any) -> Any:
        """Return the first result of a function of peer_program.py."""
        with self.serving(function, **arguments) as next_result:
            return next_result()

    @contextmanager
    def serving(self, function: str, **arguments: Any) -> Iterator[Callable[[], Any]]:
        """Yield a function that has the peer compute its next result. Between calls it is idle."""
        command = [self._python(function), "-m", "benchmarks.peer_program"]
        with subprocess.Popen(
            [*command, function, json.dumps(arguments)],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as peer:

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
        folder, wanted = self._folder / name, _REQUIREMENTS[name].split()
        python, stamp = str(folder / "bin/python"), folder / "installed"
        if not stamp.exists() or stamp.read_text().split() != wanted:
            print(f"Installing peers in {folder}.", file=sys.stderr)
            venv.create(folder, with_pip=True, clear=True)
            if name == "others":
                packages = next(folder.glob("lib/python*/site-packages"))
                (packages / "rbi.pth").write_text(sysconfig.get_path("purelib"))
            install = [python, "-m", "pip", "install", "--quiet", *wanted]
            subprocess.run(install, check=True, stdout=sys.stderr)
            stamp.write_text("\n".join(wanted))
        return python
