"""Environments that can also be rendered in colour, for the viewer and for videos."""

import dataclasses
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np

from rbi.envs.base import Envs, TimeStep
from rbi.envs.factory import make_gym_env
from rbi.envs.games import find_game
from rbi.envs.gym import GymEnvs
from rbi.envs.multi_agent.batch import MultiAgentEnvs
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.envs.multi_agent.turns import is_pettingzoo
from rbi.envs.settings import EnvSettings
from rbi.envs.suites.atari import AtariEnvs
from rbi.errors import RbiError
from rbi.imports import WrongArgumentsError
from rbi.interfaces import OBSERVATION, Array, Arrays, Spaces

_ATARI_FRAMES_PER_SECOND = 60
_DEFAULT_RENDER_FPS = 30
_NO_OPENGL = (
    "MuJoCo found no OpenGL to render with ({}). Install EGL (Debian: libegl1 and "
    "libgl1-mesa-dri), or name another library in MUJOCO_GL."
)


class RenderedEnvs(Envs, Protocol):
    """Vectorised environments that can be rendered."""

    steps_per_second: float
    """The number of steps in a second of real time."""

    def screens(self) -> list[Array]:
        """Return an RGB image [H, W, 3] of each environment's current state.

        Raises:
            RbiError: The environment can't be rendered.
        """


def make_rendered_envs(game_id: str, count: int, settings: EnvSettings) -> RenderedEnvs:
    """Create `count` environments that can be rendered."""
    if find_game(game_id).is_atari:
        return _RenderedAtari(game_id, count, settings)
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Otherwise pygame complains.
        os.environ.setdefault("MUJOCO_GL", "egl")

    def make() -> gymnasium.Env[Any, Any]:
        kwargs = settings.kwargs | {"render_mode": "rgb_array"}
        try:
            return make_gym_env(game_id, dataclasses.replace(settings, kwargs=kwargs))
        except WrongArgumentsError:
            return make_gym_env(game_id, settings)

    if is_pettingzoo(first := make()):
        return _RenderedGames(MultiAgentEnvs(first, make, settings), count)
    return _RenderedGym(itertools.chain([first], iter(make, None)).__next__, count, settings)


class _RenderedAtari(AtariEnvs):
    """Renders Atari by running a full-size colour copy with the same seeds and actions.

    ALE's vector environment can't render by itself.
    """

    def __init__(self, rom: str, count: int, settings: EnvSettings) -> None:
        super().__init__(rom, count, settings)
        full_size = dataclasses.replace(settings, height=0, width=0)
        self._colour_envs = AtariEnvs(rom, count, full_size, colour=True)
        self.steps_per_second = _ATARI_FRAMES_PER_SECOND / settings.frame_skip

    def reset(self, seeds: Array) -> Arrays:
        self._observation = self._colour_envs.reset(seeds)
        return super().reset(seeds)

    def step(self, actions: Array) -> TimeStep:
        self._observation = self._colour_envs.step(actions).observation
        return super().step(actions)

    def screens(self) -> list[Array]:
        return list(self._observation[OBSERVATION])

    def close(self) -> None:
        self._colour_envs.close()
        super().close()


class _RenderedGym(GymEnvs):
    """Renders Gymnasium's environments."""

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], count: int, settings: EnvSettings
    ) -> None:
        super().__init__(make, count, settings)
        self.steps_per_second = self._envs[0].metadata.get("render_fps") or _DEFAULT_RENDER_FPS
        self.steps_per_second /= settings.frame_skip if settings.version > 1 else 1

    def reset(self, seeds: Array) -> Arrays:
        self._observation = super().reset(seeds)
        return self._observation

    def step(self, actions: Array) -> TimeStep:
        time_step = super().step(actions)
        self._observation = time_step.observation
        return time_step

    def screens(self) -> list[Array]:
        return _screens(self._envs, self.spaces, self._observation)


class _RenderedGames(OneAgentEnvs):
    """Renders PettingZoo's games at each of the agent's turns, and at their end."""

    def __init__(self, games: MultiAgentEnvs, count: int) -> None:
        super().__init__(games, count)
        metadata = getattr(games.readers[0].env, "metadata", {})
        self.steps_per_second: float = metadata.get("render_fps") or _DEFAULT_RENDER_FPS

    def screens(self) -> list[Array]:
        envs = [reader.env for reader in self.games.readers]
        return _screens(envs, self.spaces, self._observation)


def _screens(envs: Sequence[Any], spaces: Spaces, observation: Arrays) -> list[Array]:
    """Return what each environment renders, or else an image from `observation` [E, ...]."""
    try:
        if getattr(envs[0], "render_mode", None) == "rgb_array":
            return [np.asarray(env.render(), np.uint8) for env in envs]
    except gymnasium.error.DependencyNotInstalled as error:
        raise RbiError(f"This environment can't be rendered: {error}") from error
    except Exception as error:
        if not hasattr(envs[0].unwrapped, "mujoco_renderer"):
            raise
        raise RbiError(_NO_OPENGL.format(error)) from error
    for name, spec in spaces.observations.items():
        if spec.is_image:
            images = observation[name].reshape(len(envs), *spec.shape[:2], -1)
            return list(images if images.shape[-1] == 3 else images[..., [0, 0, 0]])
    raise RbiError(
        'This environment gives no picture. Let it take render_mode="rgb_array", keep that as '
        "self.render_mode, and return an image from render()."
    )
