"""The viewer's figure: the screen, the value estimate and score, the advantages, and the policy."""

import itertools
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
_HEADROOM = 1.5
_MIN_LIMITS = {"value": (-0.1, 0.1), "score": (-1.2, 1.2), "advantage": (-0.05, 0.05)}
_POLICY_TITLES = {"Box": "Mean action", "Mixed": "Policy and mean action"}
_BARS = {"beta": ("β, behavioural", "0.65"), "policy": ("π", "C0"), "advantage": ("", "C2")}


class Panels:
    """Draws the viewer's figure, one frame for each step.

    For speed it redraws only the lines and bars (blitting). The background is redrawn only when an
    axis is rescaled.
    """

    def __init__(self, actions: ActionSpec, info: Arrays, no_screen_message: str) -> None:
        """Lay out the figure.

        `info` is the policy's info for one step of one environment, and its keys decide which
        panels there are. `no_screen_message` is shown if the environment can't render.
        """
        self._actions = actions
        figure = Figure(figsize=(9.6, 5.4), dpi=100, layout="constrained")
        self._canvas = FigureCanvasAgg(figure)
        names: Any = [["screen", "value", "value"], ["screen", "advantage", "policy"]]
        self._axes = axes = figure.subplot_mosaic(names, width_ratios=[1.25, 1, 1])
        axes["screen"].set_axis_off()
        axes["screen"].text(0.02, 0.5, no_screen_message, fontsize=9, parse_math=False)
        self._caption = axes["screen"].set_title(" ", parse_math=False)
        axes["score"] = axes["value"].twinx()
        self._series: dict[str, deque[float]] = {}
        self._lines = {}
        for name, color in (("value", "C0"), ("score", "C1"), ("advantage", "C2")):
            if name != "advantage" or name not in info:
                self._series[name] = deque(maxlen=_HISTORY)
                (self._lines[name],) = axes[name].plot([], [], color=color)
                axes[name].set(xlim=(-_HISTORY, 0), xlabel="Steps ago")
        axes["value"].set_title("Value estimate and score")
        axes["value"].set_ylabel("Value", color="C0")
        axes["score"].set_ylabel("Score", color="C1")
        has_advantages = "advantage" in info
        axes["advantage"].set_title(
            "Advantages" if has_advantages else "Advantage of the action taken"
        )
        axes["policy"].set_title(_POLICY_TITLES.get(actions.kind, "Policy"))
        self._bars = {name: self._add_bars(name, info) for name in _BARS if name in info}
        if "beta" in info:
            axes["policy"].legend(
                loc="upper center",
                ncols=2,
                frameon=False,
                fontsize=8,
                columnspacing=1,
                handlelength=1,
            )
        self._animated: list[Artist] = [self._caption, *self._lines.values(), *self._bars.values()]
        for artist in self._animated:
            artist.set_animated(True)
        self._background: object = None
        self._recent_advantages: deque[float] = deque(maxlen=2 * _HISTORY)
        # Laying out takes longer than drawing, so it is done once, with room for wide numbers.
        for name in _MIN_LIMITS:
            axes[name].set_ylim(-0.1, 0.1)
        self._canvas.draw()
        figure.set_layout_engine("none")
        for name, limits in _MIN_LIMITS.items():
            axes[name].set_ylim(limits)

    def add(self, **points: float) -> None:
        """Append one step's `value`, `score` and `advantage` to the time series."""
        for name, series in self._series.items():
            series.append(points[name])

    def draw(self, screen: Array | None, caption: str, info: Arrays) -> Image.Image:
        """Return the figure for one step, given its screen [H, W, 3] and the policy's info."""
        self._caption.set_text(caption)
        self._recent_advantages.extend(
            [min(info.get("advantage", [0])), max(info.get("advantage", [0]))]
        )
        for name, series in self._series.items():
            self._lines[name].set_data(np.arange(1 - len(series), 1), series)
            self._rescale(name, series)
        for name, bars in self._bars.items():
            is_paired = "beta" in info and name != "advantage"  # β and π stand side by side.
            width = 0.4 if is_paired else 0.8
            left = np.arange(len(info[name])) - (0 if is_paired and name == "policy" else 0.4)
            heights = info[name] if name == "advantage" else info[name].clip(-1, 1)
            corners = zip(left, left + width, heights, strict=True)
            bars.set_verts([[(a, 0), (a, top), (b, top), (b, 0)] for a, b, top in corners])
        if "advantage" in info:
            self._rescale("advantage", self._recent_advantages)
        canvas = self._canvas
        if self._background is None:
            canvas.draw()
            self._background = canvas.copy_from_bbox(canvas.figure.bbox)
        canvas.restore_region(self._background)
        for artist in self._animated:
            canvas.figure.draw_artist(artist)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        if screen is not None:
            self._paste_screen(image, screen)
        return image

    def _add_bars(self, name: str, info: Arrays) -> PolyCollection:
        """Add a bar chart, with a bar for each action, for `info[name]`."""
        axes, (label, color) = self._axes[name if name == "advantage" else "policy"], _BARS[name]
        bars = PolyCollection(
            [], facecolor=color, label=f"{label}, rerouted" if name == "policy" else label
        )
        axes.add_collection(bars)
        count = len(info[name])
        if count <= 18:
            names = _bar_labels(self._actions, is_joint="advantage" in info)
            label_style: dict[str, Any] = (
                {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
                if self._actions.names or self._actions.parts
                else {}
            )
            axes.set_xticks(range(count), names, fontsize=7, **label_style)
        bottom = -1 if self._actions.numbers else 0
        limits = _MIN_LIMITS[name] if name == "advantage" else (bottom, 1.15)
        axes.set(xlim=(-0.6, count - 0.4), ylim=limits)
        axes.axhline(0, color="0.3", linewidth=0.6)
        return bars

    def _rescale(self, name: str, values: Collection[float]) -> None:
        """Rescale an axis if the recent values leave it, or fill less than a quarter of it."""
        floor, ceiling = _MIN_LIMITS[name]
        # In this order a NaN, from a policy without values, is never the result.
        smallest, largest = min(floor / _HEADROOM, *values), max(ceiling / _HEADROOM, *values)
        low, high = self._axes[name].get_ylim()
        if smallest < low or largest > high or high - low > 4 * (largest - smallest):
            self._axes[name].set_ylim(_HEADROOM * smallest, _HEADROOM * largest)
            self._background = None

    def _paste_screen(self, image: Image.Image, screen: Array) -> None:
        """Paste the screen into its panel with Pillow, which is many times faster than `imshow`."""
        left, bottom, width, height = self._axes["screen"].bbox.bounds
        zoom = min(width / screen.shape[1], height / screen.shape[0])
        size = (int(screen.shape[1] * zoom), int(screen.shape[0] * zoom))
        resample = Image.Resampling.NEAREST if zoom > 1 else Image.Resampling.BILINEAR
        corner = (int(left + (width - size[0]) / 2), int(image.height - bottom - height))
        image.paste(Image.fromarray(screen).resize(size, resample), corner)


def _bar_labels(actions: ActionSpec, is_joint: bool) -> list[str]:
    """Name each action, each combination of parts ("0,2"), or each part's choices ("1:2")."""
    if not actions.parts:
        return list(actions.names or map(str, range(actions.size)))
    if is_joint:
        return [",".join(map(str, one)) for one in itertools.product(*map(range, actions.parts))]
    choices = [f"{part}:{i}" for part, size in enumerate(actions.parts) for i in range(size)]
    return choices + [f"mean {i}" for i in range(actions.numbers)]
