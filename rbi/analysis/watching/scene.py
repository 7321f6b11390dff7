"""The viewer's frames: a run's newest weights play one environment, and each step is drawn."""

import textwrap
from contextlib import suppress

import numpy as np
from PIL import Image

from rbi.analysis.watching.panels import Panels
from rbi.errors import RbiError
from rbi.interfaces import Array
from rbi.runs.directory import RunDirectory
from rbi.runtime.launch.saved_agent import SavedAgent, newest_weights
from rbi.runtime.system.timers import Every
from rbi.tools.playback import Playback

_RELOAD_SECONDS = 3.0


class Scene:
    """Plays a run's newest weights, which it reloads every few seconds, and draws each step.

    It only reads the run's files, and takes no slot in its store.
    """

    def __init__(
        self,
        run: RunDirectory,
        mode: str | None = None,
        seed: int | None = None,
        allow_import: bool = False,
    ) -> None:
        self._run, self._reload = run, Every(_RELOAD_SECONDS)
        saved = SavedAgent.of_run(run, None, allow_import).permitted()
        self.playback = Playback(saved, 1, mode, seed)
        self.state = run.state
        self._panels: Panels | None = None
        self._no_screen_message = ""
        self._reward_minus_value = self._discount = 0.0

    def advance(self) -> Image.Image:
        """Take one step, and return a figure of the screen and the policy's outputs for it."""
        if self._reload.due():
            with suppress(RbiError):  # If the run is being moved or pruned, keep the old weights.
                self.playback.load(newest_weights(self._run))
                self.state = self._run.state
        screen = self._screen()
        output, time_step, score = self.playback.step()
        info = {name: values[0] for name, values in output.info.items()}
        value = float(info.get("value", np.nan))
        if self._panels is None:
            self._panels = Panels(self.playback.envs.spaces.actions, info, self._no_screen_message)
        # For a policy without Q, show the previous action's TD error, r + gamma * V' - V.
        advantage = self._reward_minus_value + self._discount * value
        self._panels.add(value=value, score=float(score[0]), advantage=advantage)
        reward, discount = self.playback.policy.learnt_rewards(time_step.step_fields())
        self._reward_minus_value = float(reward[0] - value) * (not time_step.truncated[0])
        self._discount = float(discount[0]) * (not time_step.truncated[0])
        return self._panels.draw(screen, self._action_name(output.action[0]), info)

    def _screen(self) -> Array | None:
        """Return the rendered screen [H, W, 3], or None if the environment can't render."""
        try:
            return None if self._no_screen_message else self.playback.envs.screens()[0]
        except RbiError as error:
            self._no_screen_message = textwrap.fill(str(error), 44)
            return None

    def _action_name(self, action: Array) -> str:
        if names := self.playback.envs.spaces.actions.names:
            return names[action]
        return f"Action {np.array2string(np.asarray(action), precision=2, threshold=6)}"
