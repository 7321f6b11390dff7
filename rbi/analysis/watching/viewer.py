"""`rbi.watch`: a notebook widget that shows an agent playing."""

import io
import math
import os
import sys
import time
from typing import Any

from rbi.analysis.watching.finding import find_run
from rbi.analysis.watching.scene import Scene
from rbi.errors import RbiError
from rbi.runs.directory import RunDirectory

_LABEL_SECONDS = 2.0
_MAX_STEPS_PER_MESSAGE = 5
_BY_CELL: dict[str, list[tuple[str, "Viewer"]]] = {}
"""The viewers of each notebook cell, with the run of the cell that made each."""


def watch(
    identifier: str | os.PathLike[str] | None = None,
    resume: int | str | None = -1,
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
    checkpoint. It only reads the run's files. Running a cell again closes its earlier viewer.

    Args:
        identifier: The run's identifier, a part of its name, its path, or its `Run`. None and
            "last" mean the newest run.
        resume: The experiment's number. -1, None and "last" mean the last.
        basedir: The base directory, or the folder `results` in it. By default $RBI_BASE_DIR, or
            else ~/data/rbi.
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
    run = find_run(identifier, resume, basedir, game, algorithm)
    if run is None:
        return None
    cell, execution = _running_cell()
    for earlier, viewer in _BY_CELL.get(cell, []):
        if earlier != execution:
            viewer.close()
    viewer = Viewer(run, mode, fps, allow_import)
    if cell:
        _BY_CELL[cell] = [one for one in _BY_CELL.get(cell, []) if one[0] == execution]
        _BY_CELL[cell].append((execution, viewer))
    return viewer


def _running_cell() -> tuple[str, str]:
    """Return the ids of the notebook's cell that is running and of this run of it, if any."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request = getattr(shell, "parent_header", None) or {}
    return request.get("metadata", {}).get("cellId", ""), request.get("msg_id", "")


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
        self._clock._view_count, self._was_shown, self._is_closed = 0, False, False
        self._clock.observe(self._on_views, "_view_count")
        self._clock.observe(lambda _: self._update_label(), "playing")
        self.step()

    def step(self) -> None:
        """Play and show one step."""
        file = io.BytesIO()
        self._scene.advance().save(file, "jpeg", quality=85)
        self._image.value = file.getvalue()
        self._frames += 1
        # Update the label rarely: each change makes the browser lay out the page again.
        if time.monotonic() - self._labelled_at > _LABEL_SECONDS:
            self._update_label()

    def close(self) -> None:
        """Remove the widget and close its environment."""
        if self._is_closed:
            return
        self._is_closed, self._clock.playing = True, False
        controls = self.widget.children[0]
        for widget in (self.widget, controls, *controls.children, self._image):
            widget.close()
        self._scene.playback.close()

    def _update_label(self) -> None:
        playback, seconds = self._scene.playback, time.monotonic() - self._labelled_at
        parts = [self._name, self._scene.state, f"weights of step {playback.weights_step:,}"]
        parts.append(f"{playback.mode} policy")
        if self._clock.playing and _LABEL_SECONDS < seconds < 2 * _LABEL_SECONDS:
            parts.append(f"{self._frames / seconds:.0f} frames/s")
        self._label.value = " · ".join(parts)
        self._labelled_at, self._frames = time.monotonic(), 0

    def _on_views(self, change: Any) -> None:
        """Start when first shown, pause when taken off a page, and go on as before on a new page.

        A page that is reloaded or closed never takes its view back, so the count does not reach 0.
        """
        plays = change.new > change.old and (self._clock.playing or not self._was_shown)
        # A page's timer starts only if it is switched on while the widget is on that page.
        self._was_shown, self._clock.playing = True, False
        self._clock.playing = plays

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
