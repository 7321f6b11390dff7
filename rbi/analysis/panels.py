"""The viewer's picture: the screen, value and score, advantages, and the policy."""

from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from PIL import Image

from rbi.interfaces import ActionSpec, Array, Arrays

_HISTORY = 300
_ROOM = 1.5
_NARROWEST = {"value": (-0.1, 0.1), "score": (-1.2, 1.2), "advantage": (-0.05, 0.05)}
_BARS = {"beta": ("β, behavioural", "0.65"), "policy": ("π", "C0"), "advantage": ("", "C2")}


class Panels:
    """Only what moves is drawn anew. The rest is, when a value outgrows its axis."""

    def __init__(self, actions: ActionSpec, notes: Arrays, no_screen: str) -> None:
        """`notes` are a first decision's, of one environment; they say what there is to show."""
        self._actions = actions
        figure = Figure(figsize=(9.6, 5.4), dpi=100, layout="constrained")
        self._canvas = FigureCanvasAgg(figure)
        names: Any = [["screen", "value", "value"], ["screen", "advantage", "policy"]]
        self._axes = axes = figure.subplot_mosaic(names, width_ratios=[1.25, 1, 1])
        axes["screen"].set_axis_off()
        axes["screen"].text(0.02, 0.5, no_screen, fontsize=9, parse_math=False)
        self._caption = axes["screen"].set_title(" ", parse_math=False)
        axes["score"] = axes["value"].twinx()
        self._series: dict[str, deque[float]] = {}
        self._lines = {}
        for name, color in (("value", "C0"), ("score", "C1"), ("advantage", "C2")):
            if name != "advantage" or name not in notes:
                self._series[name] = deque(maxlen=_HISTORY)
                (self._lines[name],) = axes[name].plot([], [], color=color)
                axes[name].set(xlim=(-_HISTORY, 0), xlabel="Steps ago")
        axes["value"].set_title("Value estimate and score")
        axes["value"].set_ylabel("Value", color="C0")
        axes["score"].set_ylabel("Score", color="C1")
        is_known = "advantage" in notes
        axes["advantage"].set_title("Advantages" if is_known else "Advantage of the action taken")
        axes["policy"].set_title("Mean action" if actions.kind == "Box" else "Policy")
        self._bars = {name: self._add_bars(name, notes) for name in _BARS if name in notes}
        if "beta" in notes:
            axes["policy"].legend(
                loc="upper center",
                ncols=2,
                frameon=False,
                fontsize=8,
                columnspacing=1,
                handlelength=1,
            )
        self._moving: list[Artist] = [self._caption, *self._lines.values(), *self._bars.values()]
        for artist in self._moving:
            artist.set_animated(True)
        self._background: object = None
        self._recent_advantages: deque[float] = deque(maxlen=2 * _HISTORY)
        # Laying out takes longer than drawing, so it is done once, with room for wide numbers.
        for name in _NARROWEST:
            axes[name].set_ylim(-0.1, 0.1)
        self._canvas.draw()
        figure.set_layout_engine("none")
        for name, limits in _NARROWEST.items():
            axes[name].set_ylim(limits)

    def add(self, **points: float) -> None:
        for name, series in self._series.items():
            series.append(points[name])

    def draw(self, screen: Array | None, caption: str, notes: Arrays) -> Image.Image:
        self._caption.set_text(caption)
        self._recent_advantages.extend(
            [min(notes.get("advantage", [0])), max(notes.get("advantage", [0]))]
        )
        for name, series in self._series.items():
            self._lines[name].set_data(np.arange(1 - len(series), 1), series)
            self._fit(name, series)
        for name, bars in self._bars.items():
            width = 0.4 if "beta" in notes and name != "advantage" else 0.8
            left = np.arange(len(notes[name])) - 0.4 + 0.4 * (width < 0.8 and name == "policy")
            tops = notes[name] if name == "advantage" else notes[name].clip(-1, 1)
            corners = zip(left, left + width, tops, strict=True)
            bars.set_verts([[(a, 0), (a, top), (b, top), (b, 0)] for a, b, top in corners])
        if "advantage" in notes:
            self._fit("advantage", self._recent_advantages)
        canvas = self._canvas
        if self._background is None:
            canvas.draw()
            self._background = canvas.copy_from_bbox(canvas.figure.bbox)
        canvas.restore_region(self._background)
        for artist in self._moving:
            canvas.figure.draw_artist(artist)
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        if screen is not None:
            self._paste(picture, screen)
        return picture

    def _add_bars(self, name: str, notes: Arrays) -> PolyCollection:
        axes, (label, color) = self._axes[name if name == "advantage" else "policy"], _BARS[name]
        bars = PolyCollection(
            [], facecolor=color, label=f"{label}, rerouted" if name == "policy" else label
        )
        axes.add_collection(bars)
        count = len(notes[name])
        if count <= 18:
            names = self._actions.names or [str(number) for number in range(count)]
            slant: dict[str, Any] = (
                {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
                if self._actions.names
                else {}
            )
            axes.set_xticks(range(count), names, fontsize=7, **slant)
        limits = _NARROWEST[name] if name == "advantage" else (-(self._actions.kind == "Box"), 1.15)
        axes.set(xlim=(-0.6, count - 0.4), ylim=limits)
        axes.axhline(0, color="0.3", linewidth=0.6)
        return bars

    def _fit(self, name: str, values: Collection[float]) -> None:
        """Change an axis only if the recent values leave it, or fill less than a quarter of it."""
        floor, ceiling = _NARROWEST[name]
        least, most = min(*values, floor / _ROOM), max(*values, ceiling / _ROOM)
        low, high = self._axes[name].get_ylim()
        if least < low or most > high or high - low > 4 * (most - least):
            self._axes[name].set_ylim(_ROOM * least, _ROOM * most)
            self._background = None

    def _paste(self, picture: Image.Image, screen: Array) -> None:
        """Many times quicker than matplotlib's own images."""
        left, bottom, width, height = self._axes["screen"].bbox.bounds
        zoom = min(width / screen.shape[1], height / screen.shape[0])
        size = (int(screen.shape[1] * zoom), int(screen.shape[0] * zoom))
        resample = Image.Resampling.NEAREST if zoom > 1 else Image.Resampling.BILINEAR
        corner = (int(left + (width - size[0]) / 2), int(picture.height - bottom - height))
        picture.paste(Image.fromarray(screen).resize(size, resample), corner)
