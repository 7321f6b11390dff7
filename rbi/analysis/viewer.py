"""`rbi.watch`: a notebook widget that shows an agent playing."""

import io
import math
import os
import time
from pathlib import Path
from typing import Any

from rbi.analysis.listing import describe_runs
from rbi.analysis.scene import Scene
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory

_LABEL_SECONDS = 2.0
_MAX_STEPS_PER_MESSAGE = 5


def watch(
    identifier: str | os.PathLike[str] | None = None,
    resume: int = -1,
    basedir: str | os.PathLike[str] | None = None,
    *,
    game: str | None = None,
    algorithm: str | None = None,
    mode: str | None = None,
    fps: float = 30,
    allow_import: bool = False,
) -> "Viewer | None":
    """Watch an agent play in a Jupyter notebook, beside its value estimate, advantages and policy.

    For a live run the viewer keeps loading the newest weights. Otherwise it uses the last
    checkpoint. It only reads the run's files.

    Args:
        identifier: The run's identifier, its path, or its `Run`. None means the newest run.
        resume: The experiment's number, or -1 for the last.
        basedir: The base directory. By default $RBI_BASE_DIR, or else ~/data/rbi.
        game: The run's environment. Needed only if the identifier was used with several.
        algorithm: The run's algorithm. Needed only if the identifier was used with several.
        mode: One of the algorithm's evaluation modes. By default, its first.
        fps: How many steps to show each second, at most.
        allow_import: Allow importing the Python code that another user's run names, such as a
            custom environment.

    Returns:
        The viewer, which displays itself when it is the last value of a cell. If no run matches, or
        the identifier is ambiguous, this prints the candidates and returns None.

    Raises:
        RbiError: If ipywidgets is not installed, the run has no weights or no such mode, or it
            names another user's code and `allow_import` is False.
    """
    catalogue = Catalogue(Path(basedir) if basedir else None)
    if identifier and (run := RunDirectory(Path(identifier))).exists:
        return Viewer(run, mode, fps, allow_import)
    runs = describe_runs(catalogue.runs())
    wanted = {"identifier": identifier, "game": game, "algorithm": algorithm}
    matching = [
        found for found in runs if all(name in (None, found[key]) for key, name in wanted.items())
    ]
    matching.sort(key=lambda found: found["experiment"] if identifier else found["started"])
    if int(resume) != -1:
        matching = [found for found in matching if found["experiment"] == int(resume)]
    variants = {(found["game"], found["algorithm"]) for found in matching}
    if len(variants) == 1 or (matching and not identifier):
        return Viewer(RunDirectory(Path(matching[-1]["path"])), mode, fps, allow_import)
    problem = "Several runs match; give game and algorithm too" if matching else "No run matches"
    print(f"{problem}. {catalogue.results} holds{':' if runs else ' no run.'}")
    for found in matching or runs:
        names = ", ".join(f"{key}={found[key]!r}" for key in wanted)
        print(
            f"  {names}, resume={found['experiment']}  ({found['state']}, {found['steps']:,} steps)"
        )
    return None


class Viewer:
    """The widget that `watch` returns, with buttons to play, pause and step.

    Its timer runs in the browser, so nothing keeps running once the page is closed.
    """

    def __init__(self, run: RunDirectory, mode: str | None, fps: float, allow_import: bool) -> None:
        try:
            import ipywidgets as widgets
        except ImportError as error:
            raise RbiError("The viewer needs `pip install jupyterlab ipywidgets`.") from error
        self._name, self._scene = run.path.name, Scene(run, mode, allow_import=allow_import)
        self._labelled_at, self._frames = -math.inf, 0
        self._image, self._label = widgets.Image(format="jpeg"), widgets.Label()
        self._clock = widgets.Play(max=2**31 - 1, interval=round(1000 / fps), show_repeat=False)
        self._clock.observe(self._tick, "value")
        step_button = widgets.Button(description="Step", icon="step-forward")
        step_button.on_click(self._pause_and_step)
        self.widget = widgets.VBox(
            [widgets.HBox([self._clock, step_button, self._label]), self._image]
        )
        # The browser's clock starts only if it is switched on while it is on the page.
        self._clock._view_count = 0
        self._clock.observe(
            lambda views: self._clock.set_trait("playing", views.new > 0), "_view_count"
        )
        self.step()

    def step(self) -> None:
        """Play and show one step."""
        file = io.BytesIO()
        self._scene.advance().save(file, "jpeg", quality=85)
        self._image.value = file.getvalue()
        self._frames += 1
        # Update the label rarely: each change makes the browser lay out the page again.
        if (seconds := time.monotonic() - self._labelled_at) > _LABEL_SECONDS:
            step = self._scene.playback.weights_step
            parts = [self._name, self._scene.state, f"weights of step {step:,}"]
            if self._clock.playing and seconds < 2 * _LABEL_SECONDS:
                parts.append(f"{self._frames / seconds:.0f} frames/s")
            self._label.value = " · ".join(parts)
            self._labelled_at, self._frames = time.monotonic(), 0

    def close(self) -> None:
        """Remove the widget and close its environment."""
        self.widget.close()
        self._clock.close()
        self._scene.playback.close()

    def _tick(self, change: Any) -> None:
        """Take a step for each tick of the browser's timer.

        The browser sends one message for all the ticks of a round trip, which is long over ssh.
        """
        if self._clock.playing:
            for _ in range(min(change.new - change.old, _MAX_STEPS_PER_MESSAGE)):
                self.step()

    def _pause_and_step(self, _: object) -> None:
        self._clock.playing = False
        self.step()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.widget._repr_mimebundle_(**options)
