"""Learning curves, with a panel for each environment and a curve for each method."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rbi.analysis.comparing import Comparison
from rbi.analysis.figures.canvas import (
    XAxis,
    add_panel,
    draw_band,
    method_styles,
    new_figure,
    panel_grid,
)
from rbi.analysis.published import explain_marks
from rbi.analysis.statistics import bin_starts, means_from
from rbi.interfaces import Array

MAX_POINTS = 200


def draw_curves(scores: pd.DataFrame, how: Comparison, x: XAxis) -> Figure:
    """Draw each method's median over its runs, and published scores where the runs end."""
    games, styles = scores.groupby("game"), method_styles(scores)
    n_rows, n_columns = panel_grid(len(games))
    caption = f"{_caption(scores)}\n{explain_marks(styles)}".strip()
    figure = new_figure(max(4.0 * n_columns, 6.4), 3.2 * n_rows, styles, caption)
    for index, (game, rows) in enumerate(games):
        axes = add_panel(figure, n_rows, n_columns, index)
        own = rows[rows["source"].isna()]
        for method, seeds in own.groupby("method"):
            points = np.stack([seeds[x.column] / x.unit, seeds["score"]])
            curves = [
                _binned_curve(points[:, run]) for run in seeds.groupby("run").indices.values()
            ]
            draw_band(axes, *median_and_quartiles(curves), styles[method])
        for row in rows[rows["source"].notna()].itertuples():
            end = own[own["step"] == row.step][x.column].median() / x.unit
            style = styles[row.method]
            axes.plot(
                end, row.score, marker=style.get_marker(), color=style.get_color(), fillstyle="none"
            )
        axes.set_title(how.named(game), parse_math=False)
        x.set_up(axes, rows)
        if index % n_columns == 0:
            axes.set_ylabel(how.named(how.quantity), parse_math=False)
    return figure


def _caption(scores: pd.DataFrame) -> str:
    counts = scores[scores["source"].isna()].groupby(["game", "method"])["run"].nunique()
    if counts.max() == 1:
        return "Each curve is one run."
    runs = " to ".join(map(str, sorted({counts.min(), counts.max()})))
    return f"Median of {runs} runs. The band lies between the quartiles."


def median_and_quartiles(curves: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Interpolate (x, y) curves onto a shared grid, and return it [N] and their quartiles [3, N].

    The grid keeps only the points that most of the curves cover.
    """
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, MAX_POINTS).round().astype(int))]
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    # Where most runs have no data, the few that do would misrepresent the method.
    covered = np.isfinite(values).sum(axis=0)
    keep = covered >= min(len(curves) // 2 + 1, covered.max())
    return grid[keep], np.nanpercentile(values[:, keep], [25, 50, 75], axis=0)


def _binned_curve(points: Array) -> tuple[Array, Array]:
    """Return the x and y of at most `MAX_POINTS` points, by averaging consecutive ones [2, N]."""
    x, y = means_from(points.T, bin_starts(points.shape[1], MAX_POINTS)).T
    return x, y
