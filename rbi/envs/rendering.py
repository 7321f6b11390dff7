"""Environments that also give pictures for people."""

import dataclasses
import os
import sys
from typing import Any, Protocol

import gymnasium
import numpy as np

from rbi.envs.atari import AtariEnvs
from rbi.envs.base import Envs, TimeStep
from rbi.envs.factory import make_gym_env
from rbi.envs.games import find_game
from rbi.envs.gym import GymEnvs
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.imports import WrongArgumentsError
from rbi.interfaces import OBSERVATION, Array, Arrays

_ATARI_FRAMES_PER_SECOND = 60
_USUAL_STEPS_PER_SECOND = 30
_NO_OPENGL = (
    "MuJoCo found no OpenGL to draw with ({}). Install EGL (Debian: libegl1 and libgl1-mesa-dri), "
    "or name another library in MUJOCO_GL."
)


class FilmedEnvs(Envs, Protocol):
    steps_per_second: float
    """Of the game in real time."""

    def screens(self) -> list[Array]:
        """A colour picture [H, W, 3] of each environment as it is now.

        Raises:
            RbiError: The environment gives none.
        """


def make_filmed(game_id: str, count: int, settings: EnvSettings) -> FilmedEnvs:
    kind = _FilmedAtari if find_game(game_id).is_atari else _FilmedGym
    return kind(game_id, count, settings)


class _FilmedAtari(AtariEnvs):
    """ALE's vector environment can't render, so a twin in colour plays the same game."""

    def __init__(self, rom: str, count: int, settings: EnvSettings) -> None:
        super().__init__(rom, count, settings)
        full_size = dataclasses.replace(settings, height=210, width=160)
        self._twin = AtariEnvs(rom, count, full_size, colour=True)
        self.steps_per_second = _ATARI_FRAMES_PER_SECOND / settings.frame_skip

    def reset(self, seeds: Array) -> Arrays:
        self._seen = self._twin.reset(seeds)
        return super().reset(seeds)

    def step(self, actions: Array) -> TimeStep:
        self._seen = self._twin.step(actions).observation
        return super().step(actions)

    def screens(self) -> list[Array]:
        return list(self._seen[OBSERVATION])

    def close(self) -> None:
        self._twin.close()
        super().close()


class _FilmedGym(GymEnvs):
    """Shows what the environment renders, or else an image in its observation."""

    def __init__(self, game_id: str, count: int, settings: EnvSettings) -> None:
        if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Or pygame complains.
            os.environ.setdefault("MUJOCO_GL", "egl")

        def make() -> gymnasium.Env[Any, Any]:
            kwargs = settings.kwargs | {"render_mode": "rgb_array"}
            try:
                return make_gym_env(game_id, dataclasses.replace(settings, kwargs=kwargs))
            except WrongArgumentsError:
                return make_gym_env(game_id, settings)

        super().__init__(make, count, settings)
        self.steps_per_second = self._envs[0].metadata.get("render_fps") or _USUAL_STEPS_PER_SECOND

    def reset(self, seeds: Array) -> Arrays:
        self._seen = super().reset(seeds)
        return self._seen

    def step(self, actions: Array) -> TimeStep:
        time_step = super().step(actions)
        self._seen = time_step.observation
        return time_step

    def screens(self) -> list[Array]:
        try:
            if self._envs[0].render_mode == "rgb_array":
                return [np.asarray(env.render(), np.uint8) for env in self._envs]
        except gymnasium.error.DependencyNotInstalled as error:
            raise RbiError(f"This game can't be drawn: {error}") from error
        except Exception as error:
            if not hasattr(self._envs[0].unwrapped, "mujoco_renderer"):
                raise
            raise RbiError(_NO_OPENGL.format(error)) from error
        for name, spec in self.spaces.observations.items():
            if spec.is_image:
                images = self._seen[name].reshape(len(self._envs), *spec.shape[:2], -1)
                return list(images if images.shape[-1] == 3 else images[..., [0, 0, 0]])
        raise RbiError(
            'This environment gives no picture. Let it take render_mode="rgb_array", keep that as '
            "self.render_mode, and return an image from render()."
        )
