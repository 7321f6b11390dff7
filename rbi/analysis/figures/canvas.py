"""What all figures share: a style for each method, the axes' look, the x axes and the legend."""

import math
from collections.abc import Iterable
from typing import Final, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rbi.errors import RbiError
from rbi.interfaces import Array

LETTER_INCHES: Final = 0.08
_STYLES: Final = ("-", "--", ":", "-.")
_PUBLISHED_MARKERS: Final = "D^vsP*X<>h"


class XAxis(NamedTuple):
    """A measure of how far training has come."""

    column: str
    unit: int
    label: str

    @classmethod
    def named(cls, name: str) -> "XAxis":
        if name not in _X_AXES:
            raise RbiError(
                f"Curves can't be drawn against {name!r}. Choose one of {', '.join(_X_AXES)}."
            )
        return _X_AXES[name]

    def set_up(self, axes: Axes, scores: pd.DataFrame) -> None:
        """Label the axis. Where a frame is a step, as outside Atari, it says steps."""
        is_steps = self.column == "frames" and (scores["frames"] == scores["step"]).all()
        axes.set_xlabel(_X_AXES["steps"].label if is_steps else self.label)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if self.unit == 1:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))


_X_AXES = {
    "frames": XAxis("frames", 1, "Frames"),
    "steps": XAxis("step", 1, "Agent steps"),
    "updates": XAxis("updates", 1, "Updates"),
    "time": XAxis("seconds", 60, "Minutes"),
}


def method_styles(scores: pd.DataFrame) -> dict[str, Line2D]:
    """Return a line for each method, and after those a grey marker for each published one."""
    is_published = scores["source"].notna()
    own, published = (sorted(set(scores["method"][rows])) for rows in (~is_published, is_published))
    lines = {
        method: Line2D([], [], color=f"C{i % 10}", linestyle=_STYLES[i // 10 % 4], linewidth=2)
        for i, method in enumerate(own)
    }
    return lines | {
        method: Line2D(
            [], [], color="0.25", linestyle="", marker=_PUBLISHED_MARKERS[i % 10], fillstyle="none"
        )
        for i, method in enumerate(published)
    }


def new_figure(width: float, height: float, styles: dict[str, Line2D], caption: str) -> Figure:
    """Return a figure with panels of this size in inches, above a legend and a caption."""
    longest = max(map(len, styles), default=0)
    columns = max(1, min(len(styles), int(width / (0.68 + LETTER_INCHES * longest))))
    height += 0.3 + 0.22 * (math.ceil(len(styles) / columns) + len(caption.splitlines()))
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    legend = figure.legend(
        styles.values(),
        ["-"] * len(styles),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        title=caption or None,
        title_fontsize="small",
    )
    legend.get_title().set(color="0.35", multialignment="center")
    # Set afterwards, since a legend hides a label that starts with an underscore.
    for text, method in zip(legend.get_texts(), styles, strict=True):
        text.set(text=method, parse_math=False)
    return figure


def panel_grid(count: int) -> tuple[int, int]:
    """Return the rows and columns of a grid for this many panels."""
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    return math.ceil(count / columns), columns


def add_panel(figure: Figure, rows: int, columns: int, index: int) -> Axes:
    """Add the panel with this index, counted from 0, of a grid."""
    axes = figure.add_subplot(rows, columns, index + 1)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def label_rows(axes: Axes, count: int, labels: list[str] | None) -> None:
    """Set up a panel whose y values are the numbers of its rows, with the first at the top."""
    axes.set_yticks(range(count), labels or [""] * count, parse_math=False)
    axes.set_ylim(count - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.margins(x=0.1)
    axes.xaxis.set_major_locator(MaxNLocator(4))


def draw_band(axes: Axes, x: Array, values: Iterable[Array], style: Line2D) -> None:
    """Draw a curve in its band, from the `values` low, middle and high. A lone point gets a bar."""
    (low, middle, high), color = values, style.get_color()
    marker = "o" if len(x) == 1 else ""
    axes.plot(x, middle, color=color, linestyle=style.get_linestyle(), marker=marker, linewidth=1.8)
    if len(x) == 1:
        axes.vlines(x, low, high, color=color, alpha=0.4, linewidth=6)
    else:
        axes.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
