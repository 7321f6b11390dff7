"""Learning curves: a panel for each game, a curve for each method."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rbi.analysis.comparing import scores_by_method
from rbi.errors import RbiError
from rbi.interfaces import Array

_AXES = {  # The column, its unit, and its label.
    "frames": ("frames", 1, "Frames"),
    "steps": ("step", 1, "Agent steps"),
    "updates": ("updates", 1, "Updates"),
    "time": ("seconds", 60, "Minutes"),
}
_MOST_POINTS = 200
_STYLES: Final = ("-", "--", ":", "-.")


def plot_runs(
    runs: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    *,
    x: str = "frames",
    mode: str | None = None,
    normalise: bool = False,
    pool: bool = False,
) -> Figure:
    """The median over seeds, in a band from the lower to the upper quartile.

    Args:
        runs: Evaluations or episodes, from `load_runs(..., config=True)`.
        by: What makes a curve: algorithm, identifier, experiment or config keys.
        x: "frames", "steps", "updates" or "time".
        mode: The evaluation mode, for the runs that have it; by default each run's first.
            With "all" each has a curve, as the members of an ensemble have by default.
        normalise: Scale Atari scores so that random play is 0 and a human is 1.
        pool: Take runs as seeds of one curve even if their settings differ.
    """
    return draw(scores_by_method(runs, by, mode, normalise, pool), x, normalise)


def draw(scores: pd.DataFrame, x: str, normalised: bool) -> Figure:
    if x not in _AXES:
        raise RbiError(f"Curves can't be drawn against {x!r}. Choose one of {', '.join(_AXES)}.")
    column, unit, x_label = _AXES[x]
    games, methods = scores.groupby("game"), sorted(set(scores["method"]))
    lines = {
        method: Line2D([], [], color=f"C{i % 10}", linestyle=_STYLES[i // 10 % 4], linewidth=2)
        for i, method in enumerate(methods)
    }
    across = min(len(games), max(3, math.ceil(math.sqrt(len(games)))))
    down, width = math.ceil(len(games) / across), max(4.0 * across, 6.4)
    legend_columns = max(1, min(len(methods), int(width / (0.68 + 0.08 * max(map(len, methods))))))
    height = 3.2 * down + 0.3 + 0.22 * math.ceil(len(methods) / legend_columns)
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    for place, (game, rows) in enumerate(games):
        axes = figure.add_subplot(down, across, place + 1)
        for method, seeds in rows.groupby("method"):
            curves = [_curve(run[column] / unit, run["score"]) for _, run in seeds.groupby("run")]
            _draw_band(axes, curves, lines[method])
        axes.set_title(game, parse_math=False)
        axes.set_xlabel(x_label)
        if place % across == 0:
            axes.set_ylabel("Human-normalised score" if normalised else "Score")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if x != "time":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(
        lines.values(),
        ["-"] * len(lines),
        loc="outside lower center",
        ncols=legend_columns,
        frameon=False,
    )
    # Set afterwards, since a legend hides a label that starts with an underscore.
    for text, method in zip(legend.get_texts(), methods, strict=True):
        text.set(text=method, parse_math=False)
    return figure


def median_and_quartiles(curves: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Points [N] on the x axis, and the quartiles [3, N] of the curves that reach over each."""
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, _MOST_POINTS).round().astype(int))]
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    # Where most runs have not begun or have ended, the rest would pass for the method.
    covered = np.isfinite(values).sum(axis=0)
    keep = covered >= min(len(curves) // 2 + 1, covered.max())
    return grid[keep], np.nanpercentile(values[:, keep], [25, 50, 75], axis=0)


def _curve(x: pd.Series, score: pd.Series) -> tuple[Array, Array]:
    """Many points, as training episodes give, are averaged in stretches."""
    stretch = np.arange(len(x)) // math.ceil(len(x) / _MOST_POINTS)
    return x.groupby(stretch).mean().to_numpy(), score.groupby(stretch).mean().to_numpy()


def _draw_band(axes: Axes, curves: Sequence[tuple[Array, Array]], like: Line2D) -> None:
    x, (low, median, high) = median_and_quartiles(curves)
    color, marker = like.get_color(), "o" if len(x) == 1 else ""
    axes.plot(x, median, color=color, linestyle=like.get_linestyle(), marker=marker, linewidth=1.8)
    axes.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
