"""Figures of the estimates over all games, with their intervals (Agarwal et al. 2021)."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rbi.analysis import aggregates
from rbi.analysis.comparing import Comparison
from rbi.analysis.figures.canvas import (
    LETTER_INCHES,
    XAxis,
    add_panel,
    draw_band,
    label_rows,
    method_styles,
    new_figure,
)
from rbi.analysis.published import explain_marks
from rbi.analysis.tables import STATISTICS


def draw_aggregates(scores: pd.DataFrame, how: Comparison) -> Figure:
    """Draw a panel for each statistic, with a row for each method."""
    table, styles = aggregates.aggregates(scores, how.scale), method_styles(scores)
    styles = {method: style for method, style in styles.items() if method in set(table["method"])}
    names = [name for name in STATISTICS if name in set(table["statistic"])]
    caption = f"{_caption(table[table['source'].isna()], scores, 'Bars')}\n{explain_marks(styles)}"
    width = 1.9 * len(names) + LETTER_INCHES * max(map(len, styles)) + 0.4
    figure = new_figure(width, 0.9 + 0.32 * len(styles), {}, caption.strip())
    for index, name in enumerate(names):
        axes = add_panel(figure, 1, len(names), index)
        rows = table[table["statistic"] == name].set_index("method").reindex(list(styles))
        _draw_rows(axes, rows, list(styles.values()), list(styles) if index == 0 else None)
        axes.set_title(STATISTICS[name])
        if index == (len(names) - 1) // 2:
            axes.set_xlabel(how.named(how.quantity), parse_math=False)
    return figure


def draw_improvements(scores: pd.DataFrame, how: Comparison) -> Figure:
    """Draw a row for each pair of methods."""
    table, styles = aggregates.improvements(scores), method_styles(scores)
    labels = (table["method"] + " > " + table["other"]).tolist()
    width = 4.8 + LETTER_INCHES * max(map(len, labels))
    figure = new_figure(width, 0.7 + 0.32 * len(table), {}, _caption(table, scores, "Bars"))
    axes = add_panel(figure, 1, 1, 0)
    _draw_rows(axes, table, [styles[method] for method in table["method"]], labels)
    axes.axvline(0.5, color="0.4", linewidth=0.8, linestyle="--")
    axes.set(
        xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="Probability of improvement"
    )
    return figure


def draw_profiles(scores: pd.DataFrame, how: Comparison) -> Figure:
    """Draw each method's performance profile."""
    figure, axes = _draw_curves(aggregates.profiles(scores, how.scale), scores, "threshold", 1)
    axes.set_xlabel(how.named(how.quantity), parse_math=False)
    axes.set(ylabel="Fraction of runs above that", ylim=(-0.02, 1.02))
    return figure


def draw_iqm(scores: pd.DataFrame, how: Comparison, x: XAxis) -> Figure:
    """Draw each method's IQM over training."""
    table = aggregates.iqm_over_training(scores, how.scale, x.column)
    figure, axes = _draw_curves(table, scores, x.column, x.unit)
    x.set_up(axes, scores)
    axes.set_ylabel(f"{how.named(how.quantity)}, IQM", parse_math=False)
    return figure


def _draw_curves(
    table: pd.DataFrame, scores: pd.DataFrame, x: str, unit: int
) -> tuple[Figure, Axes]:
    styles = {
        name: one for name, one in method_styles(scores).items() if name in set(table["method"])
    }
    figure = new_figure(6.4, 3.6, styles, _caption(table, scores, "Bands"))
    axes = add_panel(figure, 1, 1, 0)
    for method, rows in aggregates.with_enough_seeds(table).groupby("method"):
        values = rows[["low", "value", "high"]].to_numpy().T
        draw_band(axes, rows[x].to_numpy() / unit, values, styles[method])
    return figure, axes


def _draw_rows(
    axes: Axes, table: pd.DataFrame, styles: list[Line2D], labels: list[str] | None
) -> None:
    """Draw each row's value as a point on a bar, the first row at the top."""
    table = aggregates.with_enough_seeds(table)
    for y, (row, style) in enumerate(zip(table.itertuples(), styles, strict=True)):
        axes.hlines(y, row.low, row.high, color=style.get_color(), alpha=0.4, linewidth=10)
        axes.plot(row.value, y, "o", color=style.get_color(), fillstyle=style.get_fillstyle())
    label_rows(axes, len(table), labels)


def _caption(table: pd.DataFrame, scores: pd.DataFrame, marks: str) -> str:
    games = scores["game"].nunique()
    over = f"Over {games} environments. " if games > 1 else ""
    if (table["seeds"] < aggregates.FEWEST_SEEDS).all():
        return f"{over}There are too few seeds for intervals."
    return f"{over}{marks} are 95% stratified bootstrap intervals."
