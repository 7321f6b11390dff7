"""A run's newest weights at play, one picture a step."""

import textwrap
from contextlib import suppress

import numpy as np
from PIL import Image

from rbi.analysis.panels import Panels
from rbi.errors import RbiError
from rbi.interfaces import Array
from rbi.runs.directory import RunDirectory
from rbi.runtime.launch.saved_agent import SavedAgent, newest_weights
from rbi.runtime.system.timers import Every
from rbi.tools.playback import Playback

_RELOAD_SECONDS = 3.0


class Scene:
    """It only reads the run's files, and takes no slot in its store."""

    def __init__(
        self,
        run: RunDirectory,
        mode: str | None = None,
        seed: int | None = None,
        allow_import: bool = False,
    ) -> None:
        self._run, self._reload = run, Every(_RELOAD_SECONDS)
        self.show = Playback(SavedAgent.of_run(run, None, allow_import).permitted(), 1, mode, seed)
        self.state = run.state
        self._panels: Panels | None = None
        self._no_screen = ""
        self._advantage_so_far = self._discount = 0.0

    def advance(self) -> Image.Image:
        """The screen that the agent saw, and what it made of it."""
        if self._reload.due():
            with suppress(RbiError):  # A run that is being moved or pruned: play on as before.
                self.show.load(newest_weights(self._run))
                self.state = self._run.state
        screen, (decision, time_step, score) = self._screen(), self.show.step()
        notes = {name: values[0] for name, values in decision.info.items()}
        value = float(notes["value"])
        self._panels = self._panels or Panels(self.show.envs.spaces.actions, notes, self._no_screen)
        # Without Q, the advantage of the action before this one is r + gamma * V' - V.
        advantage = self._advantage_so_far + self._discount * value
        self._panels.add(value=value, score=float(score[0]), advantage=advantage)
        reward, discount = self.show.policy.learnt_rewards(time_step.step_fields())
        self._advantage_so_far = float(reward[0] - value) * (not time_step.truncated[0])
        self._discount = float(discount[0]) * (not time_step.truncated[0])
        return self._panels.draw(screen, self._name(decision.action[0]), notes)

    def _screen(self) -> Array | None:
        try:
            return None if self._no_screen else self.show.envs.screens()[0]
        except RbiError as error:
            self._no_screen = textwrap.fill(str(error), 44)
            return None

    def _name(self, action: Array) -> str:
        if names := self.show.envs.spaces.actions.names:
            return names[action]
        return f"Action {np.array2string(np.asarray(action), precision=2, threshold=6)}"
