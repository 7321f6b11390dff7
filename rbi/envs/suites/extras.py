"""Environments that need another package, such as PyBullet, MuJoCo or MiniGrid."""

import ctypes
import importlib
import importlib.util
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium

from rbi.errors import RbiError, did_you_mean
from rbi.imports import import_source

BULLET_IDS = tuple(
    f"{name}BulletEnv-v0"
    for name in (
        *("Ant", "HalfCheetah", "Hopper", "Walker2D", "Reacher", "Pusher", "Thrower"),
        *("Humanoid", "HumanoidFlagrun", "HumanoidFlagrunHarder"),
        *("InvertedPendulum", "InvertedPendulumSwingup", "InvertedDoublePendulum"),
    )
)
"""PyBullet's ids, which Gymnasium knows only once their package has been imported."""
_BY_PACKAGE = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}
_PREFIXES = {
    ("minigrid", "minigrid"): ("minigrid-", "babyai-"),
    ("popgym", "popgym"): ("popgym-",),
    ("highway_env", "highway-env"): (
        *("highway-", "merge-", "roundabout-", "parking-", "intersection-", "racetrack-"),
        *("two-way-", "u-turn-", "exit-", "lane-keeping-"),
    ),
    ("shimmy", "'shimmy[dm-control]'"): ("dm_control/",),
    ("myosuite", "myosuite"): ("myo",),
    ("gymnasium_robotics", "gymnasium-robotics"): (
        *("fetch", "handreach", "handmanipulate", "adroithand", "antmaze_", "pointmaze_"),
        "frankakitchen",
    ),
}
"""How the ids of well-known packages begin, by the package's module and its name for pip."""


def package_advice(game_id: str) -> str | None:
    """Return how to name an id that seems to belong to a well-known package, if it does."""
    for (module, package), prefixes in _PREFIXES.items():
        if game_id.lower().startswith(prefixes):
            install = "" if importlib.util.find_spec(module) else f"Run pip install {package}. "
            return f"{install}Write {module}:{game_id}, so that its package is imported first."
    return None


def register_bullet(game_id: str) -> None:
    """Import PyBullet's environments, which registers them with Gymnasium."""
    try:
        with _silenced(2):
            importlib.import_module("pybullet")
        importlib.import_module("pybullet_envs_gymnasium")
    except ModuleNotFoundError as error:
        raise RbiError(
            f"{game_id} needs PyBullet: pip install pybullet-envs-gymnasium, or rbi's extra "
            "`pybullet`."
        ) from error


def make_pettingzoo(name: str, kwargs: Mapping[str, Any]) -> Any:
    """Create a game of PettingZoo's registry, with the parallel interface if it has one."""
    package = import_source("pettingzoo")
    if name not in (names := [*package.parallel_registry, *package.aec_registry]):
        raise RbiError(f"PettingZoo has no game {name!r}.{did_you_mean(name, names)}")
    try:
        return package.make(
            "parallel" if name in package.parallel_registry else "aec", name, **kwargs
        )
    except package.env_registry.exceptions.FailedToImport as error:
        raise RbiError(str(error)) from error


class QuietStart(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Hides the lines that PyBullet prints when an environment connects, at its first reset."""

    _is_connected = False

    def reset(self, **arguments: Any) -> Any:
        if self._is_connected:
            return self.env.reset(**arguments)
        self._is_connected = True
        with _silenced(1):
            return self.env.reset(**arguments)


@contextmanager
def _silenced(descriptor: int) -> Iterator[None]:
    """Send a file descriptor to /dev/null within the block, which also silences C code."""
    flush, saved = ctypes.CDLL(None).fflush, os.dup(descriptor)
    with open(os.devnull, "wb") as devnull:  # noqa: PTH123
        flush(None)
        os.dup2(devnull.fileno(), descriptor)
    try:
        yield
    finally:
        flush(None)
        os.dup2(saved, descriptor)
        os.close(saved)


def missing_package(game_id: str, entry_point: object, error: Exception) -> RbiError:
    """Return the error for an environment whose package is missing, with its install command."""
    for package, extra in _BY_PACKAGE.items():
        if str(entry_point).startswith(package):
            return RbiError(
                f"{game_id} needs {extra}: pip install 'gymnasium[{extra}]', or rbi's extra "
                f"`{extra}`."
            )
    return RbiError(f"{game_id} needs a package that is missing: {error}")
