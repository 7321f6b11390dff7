"""Summaries as tables of text, and their rendering as plain text, Markdown or LaTeX."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rbi.analysis.aggregates import with_enough_seeds
from rbi.analysis.published import APPROXIMATE, SECOND_HAND
from rbi.text import aligned

Style = Literal["text", "markdown", "latex"]

STATISTICS = {
    "median": "Median",
    "iqm": "IQM",
    "mean": "Mean",
    "optimality_gap": "Optimality gap",
    "atari5": "Atari-5",
}
_INTERVAL = "95% interval"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"${char}$" for char in "<>|"}
_LATEX |= {SECOND_HAND: r"$^\dagger$", APPROXIMATE: r"$^\ddagger$", "\n": " "}


class Table(NamedTuple):
    """Rows of text under a header. The first `left` columns hold names, and the rest numbers."""

    header: list[str]
    rows: list[list[str]]
    left: int
    notes: list[str]


def table_of(summary: pd.DataFrame) -> Table:
    """Format the summary of the kind "scores", "aggregates" or "improvement"."""
    summary = with_enough_seeds(summary)
    if "game" in summary:
        return _table(_score_columns(summary), 2, summary)
    if "other" in summary:
        columns = {"Method": summary["method"], "Other method": summary["other"]}
        columns["Probability of improvement"] = _numbers(summary["value"], 2)
        return _table(columns | {_INTERVAL: _intervals(summary, 2)}, 2, summary)
    methods = summary["method"].unique()
    columns = {"Method": methods}
    for statistic, title in STATISTICS.items():
        rows = summary[summary["statistic"] == statistic].set_index("method").reindex(methods)
        decimals = decimals_for(rows["value"])
        cells = zip(_numbers(rows["value"], decimals), _intervals(rows, decimals), strict=True)
        columns[title] = [
            f"{value} ({interval})" if interval else value for value, interval in cells
        ]
    return _table(columns, 1, summary)


def render(table: Table, style: Style) -> str:
    """Return a table as aligned text, as Markdown, or as LaTeX for the package booktabs."""
    header, rows, left, notes = table
    right = len(header) - left
    if style == "latex":
        head, *body = (_latex_row(row, left) for row in (header, *rows))
        lines = [rf"\begin{{tabular}}{{{'l' * left}{'r' * right}}}", r"\toprule", head, r"\midrule"]
        lines += [*body, r"\bottomrule", r"\end{tabular}"]
        return "\n".join([*lines, *(rf"\par{{\footnotesize {_latex(note)}}}" for note in notes)])
    if style == "markdown":
        head, *body = ("| " + " | ".join(map(_markdown, row)) + " |" for row in (header, *rows))
        text = "\n".join([head, "|" + "---|" * left + "--:|" * right, *body])
        notes = [f"- {_markdown(note)}" for note in notes]
    else:
        text = aligned([header, *rows], left)
    return "\n".join([text, "", *notes]) if notes else text


def decimals_for(values: Iterable[float]) -> int:
    """Return one number of decimals for a column.

    It gives the smallest value three digits, but no more than three decimals, unless even the
    largest would then have fewer than three digits. Decimals that are all zero are left out.
    """
    sizes = [abs(value) for value in values if value and math.isfinite(value)] or [100]
    smallest, largest = (max(2 - math.floor(math.log10(f(sizes))), 0) for f in (min, max))
    decimals = max(min(smallest, 3), largest)
    rounded = np.round(sizes, decimals)
    return next(n for n in range(decimals + 1) if (np.round(sizes, n) == rounded).all())


def _score_columns(summary: pd.DataFrame) -> dict[str, Iterable[str]]:
    averages = ["median", "iqm", "mean"]
    decimals = decimals_for(summary[averages].abs().max(axis=1).groupby(summary["game"]).max())
    return {
        "Game": summary["game"],
        "Method": summary["method"],
        "Runs": _numbers(summary["runs"], 0),
        "Mean": _numbers(summary["mean"], decimals),
        "Median": _numbers(summary["median"], decimals),
        "IQM": _numbers(summary["iqm"], decimals),
        _INTERVAL: _intervals(summary, decimals),
        "Step hurt": [cell and f"{cell}%" for cell in _numbers(100 * summary["hurt"], 0)],
        "Largest drop": _numbers(summary["drop"], decimals),
    }


def _table(columns: Mapping[str, Iterable[str]], left: int, summary: pd.DataFrame) -> Table:
    """Join the columns that are not empty, and list the sources of the published rows."""
    kept = {title: cells for title, cells in columns.items() if any(cells)}
    published = summary.dropna(subset="source") if "source" in summary else pd.DataFrame()
    notes = [
        f"{', '.join(methods.unique())}: {source}."
        for source, methods in (published.groupby("source")["method"] if len(published) else ())
    ]
    return Table(list(kept), [list(row) for row in zip(*kept.values(), strict=True)], left, notes)


def _numbers(values: Iterable[float], decimals: int) -> list[str]:
    return ["" if math.isnan(value) else f"{value:z,.{decimals}f}" for value in values]


def _intervals(summary: pd.DataFrame, decimals: int) -> list[str]:
    ends = (_numbers(summary[end], decimals) for end in ("low", "high"))
    return [low and f"{low} to {high}" for low, high in zip(*ends, strict=True)]


def _latex_row(row: list[str], left: int) -> str:
    cells = [*map(_latex, row[:left]), *(re.sub(r"-(?=\d)", "$-$", _latex(n)) for n in row[left:])]
    # After the \\ of the row before, LaTeX would read a [ or a * as its argument.
    return "{}" * cells[0].startswith(("[", "*")) + " & ".join(cells) + r" \\"


def _latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", text).replace("\n", " ")
