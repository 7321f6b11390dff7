"""The scores of runs that were evaluated only once, whose curves would be points on one line."""

import pandas as pd
from matplotlib.figure import Figure

from rbi.analysis.comparing import Comparison
from rbi.analysis.figures.canvas import (
    LETTER_INCHES,
    XAxis,
    add_panel,
    label_rows,
    method_styles,
    new_figure,
    panel_grid,
)
from rbi.analysis.published import explain_marks


def would_overlap(scores: pd.DataFrame, x: XAxis) -> bool:
    """Return whether there are several methods, with one evaluation at the same step in a game."""
    own = scores[scores["source"].isna()]
    has_one_step = (own.groupby("game")["step"].nunique() == 1).all()
    return x.column in ("frames", "step") and has_one_step and own["method"].nunique() > 1


def draw_final_scores(scores: pd.DataFrame, how: Comparison) -> Figure:
    """Draw a panel for each environment, with a row for each method and a point for each run."""
    games, styles = scores.groupby("game"), method_styles(scores)
    n_rows, n_columns = panel_grid(len(games))
    steps = " to ".join(f"{end:,.0f}" for end in scores["step"].agg(["min", "max"]).unique())
    caption = f"Each filled point is a run after {steps} steps, and a line is their median."
    caption += f"\n{explain_marks(styles)}"
    width = max(3.4 * n_columns, 4.8) + LETTER_INCHES * max(map(len, styles))
    figure = new_figure(width, (0.9 + 0.32 * len(styles)) * n_rows, {}, caption.strip())
    for index, (game, rows) in enumerate(games):
        axes = add_panel(figure, n_rows, n_columns, index)
        for method, runs in rows.groupby("method"):
            y, style, values = list(styles).index(method), styles[method], runs["score"]
            colour, is_own = style.get_color(), runs["source"].isna().all()
            marker, fill = "o" if is_own else style.get_marker(), style.get_fillstyle()
            ys = [y] * len(runs)
            axes.plot(values, ys, ls="", marker=marker, color=colour, fillstyle=fill, alpha=0.6)
            if is_own:
                axes.vlines(values.median(), y - 0.35, y + 0.35, color=colour)
        label_rows(axes, len(styles), list(styles) if index % n_columns == 0 else None)
        axes.set_title(how.named(game), parse_math=False)
        axes.set_xlabel(how.named(how.quantity), parse_math=False)
    return figure
