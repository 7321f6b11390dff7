"""MinAtar's games (Young and Tian 2019) as Gymnasium environments with image observations."""

from typing import Any

import gymnasium
import numpy as np

from rbi.errors import RbiError
from rbi.interfaces import Array

PREFIX = "minatar/"
_CELL_PIXELS = 24


class MinAtar(gymnasium.Env[Array, int]):
    """A MinAtar game. Each kind of object has a channel, which is 255 in the cells it occupies."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        full_action_space: bool,
        sticky_action_prob: float = 0.1,
        difficulty_ramping: bool = True,
        render_mode: str | None = None,
    ) -> None:
        try:
            from minatar import Environment
        except ModuleNotFoundError as error:
            raise RbiError("MinAtar's games need its package: pip install minatar") from error
        self._game = Environment(game, sticky_action_prob, difficulty_ramping)
        self._actions = range(6) if full_action_space else self._game.minimal_action_set()
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(0, 255, self._game.state_shape(), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))  # type: ignore[assignment]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.seed(seed)
        self._game.last_action = 0  # Otherwise a sticky action could carry over an episode.
        self._game.reset()
        return self._image(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, terminated = self._game.act(self._actions[action])
        return self._image(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        from matplotlib import colormaps  # Slow to import.

        grid = self._game.state()
        topmost = (grid * np.arange(1, grid.shape[-1] + 1)).max(axis=-1)
        colours = colormaps["tab10"](topmost - 1, bytes=True)[..., :3] * (topmost > 0)[..., None]
        return colours.repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)

    def _image(self) -> Array:
        return self._game.state() * np.uint8(255)
