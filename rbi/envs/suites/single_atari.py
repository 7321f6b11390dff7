"""One Atari game as a plain Gymnasium environment, for a loop that the user writes."""

from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from rbi.envs.settings import EnvSettings
from rbi.envs.suites.atari import AtariEnvs
from rbi.interfaces import OBSERVATION, Array


class SingleAtari(gymnasium.Env[Array, int]):
    """One Atari game with the preprocessing of `AtariEnvs`, behind Gymnasium's interface."""

    def __init__(self, rom: str, settings: EnvSettings) -> None:
        self._envs = AtariEnvs(rom, 1, settings)
        self.observation_space = gymnasium.spaces.Box(0, 255, settings.atari_screen, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(self._envs.spaces.actions.size)  # type: ignore[assignment]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        seeds = self.np_random.integers(2**31 - 1, size=1, dtype=np.int32)
        return self._envs.reset(seeds)[OBSERVATION][0], {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        time_step = self._envs.step(np.array([action]))
        done_flags = bool(time_step.terminated[0]), bool(time_step.truncated[0])
        return (
            time_step.final_observation[OBSERVATION][0],
            float(time_step.reward[0]),
            *done_flags,
            {},
        )

    def close(self) -> None:
        self._envs.close()


def to_greyscale_frame(frame: Array, settings: EnvSettings) -> Array:
    """Convert a full-size or colour screen to a greyscale frame, as nearly as ALE would."""
    grey = np.asarray(Image.fromarray(np.asarray(frame, np.uint8)).convert("L"))
    height, width = settings.atari_screen
    return _shrink(_shrink(grey, height).T, width).T.round().astype(np.uint8)


def _shrink(image: Array, height: int) -> Array:
    """Resize an image to `height` rows, each the mean over the area that it covers.

    Pillow's resize is not used because it only samples.
    """
    edges = np.linspace(0, len(image), height + 1)
    row = np.minimum(edges.astype(int), len(image) - 1)
    above = image.cumsum(axis=0, dtype=float)[row] - (row + 1 - edges)[:, None] * image[row]
    return np.diff(above, axis=0) * height / len(image)
