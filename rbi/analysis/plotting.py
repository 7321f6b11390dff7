"""Learning curves, with a panel for each environment and a curve for each method."""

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
_MAX_POINTS = 200
_STYLES: Final = ("-", "--", ":", "-.")


def plot_runs(
    runs: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    *,
    x: str = "frames",
    mode: str | None = None,
    normalise: bool = False,
    pool: bool = False,
    pool_code: bool = False,
) -> Figure:
    """Plot learning curves: each method's median over seeds, in a band between the quartiles.

    Args:
        runs: Evaluations or episodes, from `load_runs(..., config=True)`.
        by: What makes a method, whose runs count as its seeds: "algorithm", "identifier",
            "experiment", "seed", "code", a config key such as "optimiser.lr", or a list of these.
        x: The x axis: "frames", "steps", "updates" or "time".
        mode: The evaluation mode to use, in the runs that have it. By default, each run's first.
            With "all", each mode is a method of its own, as an ensemble's members are by default.
        normalise: Scale Atari scores so that random play is 0 and a human is 1. Other environments
            are left out, with a warning.
        pool: Treat a method's runs as seeds even if their settings or your code differ. By default
            such runs are split into separate methods. Either way there is a warning.
        pool_code: Do so only for runs that differ in nothing but your code.

    Returns:
        A matplotlib figure with a panel for each environment. Save it with `savefig`.

    Raises:
        RbiError: If `runs` has no scores or no config columns, a value of `by`, `x` or `mode` is
            unknown, or `normalise` is set and no run is on one of the 57 Atari games with a human
            score.
    """
    return plot_scores(scores_by_method(runs, by, mode, normalise, pool, pool_code), x, normalise)


def plot_scores(scores: pd.DataFrame, x: str, normalised: bool) -> Figure:
    """Draw the figure of `plot_runs` from the result of `scores_by_method`."""
    if x not in _AXES:
        raise RbiError(f"Curves can't be drawn against {x!r}. Choose one of {', '.join(_AXES)}.")
    column, unit, x_label = _AXES[x]
    games, methods = scores.groupby("game"), sorted(set(scores["method"]))
    lines = {
        method: Line2D([], [], color=f"C{i % 10}", linestyle=_STYLES[i // 10 % 4], linewidth=2)
        for i, method in enumerate(methods)
    }
    n_columns = min(len(games), max(3, math.ceil(math.sqrt(len(games)))))
    n_rows, width = math.ceil(len(games) / n_columns), max(4.0 * n_columns, 6.4)
    legend_columns = max(1, min(len(methods), int(width / (0.68 + 0.08 * max(map(len, methods))))))
    height = 3.2 * n_rows + 0.3 + 0.22 * math.ceil(len(methods) / legend_columns)
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    for index, (game, rows) in enumerate(games):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        for method, seeds in rows.groupby("method"):
            curves = [
                _binned_curve(run[column] / unit, run["score"]) for _, run in seeds.groupby("run")
            ]
            _draw_band(axes, curves, lines[method])
        axes.set_title(game, parse_math=False)
        axes.set_xlabel(x_label)
        if index % n_columns == 0:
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
    """Interpolate (x, y) curves onto a shared grid, and return it [N] and their quartiles [3, N].

    The grid keeps only the points that most of the curves cover.
    """
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, _MAX_POINTS).round().astype(int))]
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    # Where most runs have no data, the few that do would misrepresent the method.
    covered = np.isfinite(values).sum(axis=0)
    keep = covered >= min(len(curves) // 2 + 1, covered.max())
    return grid[keep], np.nanpercentile(values[:, keep], [25, 50, 75], axis=0)


def _binned_curve(x: pd.Series, score: pd.Series) -> tuple[Array, Array]:
    """Return a curve of at most `_MAX_POINTS` points, by averaging consecutive ones."""
    bins = np.arange(len(x)) // math.ceil(len(x) / _MAX_POINTS)
    return x.groupby(bins).mean().to_numpy(), score.groupby(bins).mean().to_numpy()


def _draw_band(axes: Axes, curves: Sequence[tuple[Array, Array]], style: Line2D) -> None:
    """Draw the median of `curves` and their interquartile band, styled like the line `style`."""
    x, (low, median, high) = median_and_quartiles(curves)
    color, marker = style.get_color(), "o" if len(x) == 1 else ""
    axes.plot(x, median, color=color, linestyle=style.get_linestyle(), marker=marker, linewidth=1.8)
    axes.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
