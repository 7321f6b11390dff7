"""The table of final scores, and its rendering as text, Markdown or LaTeX."""

import logging
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from rbi.analysis.comparing import scores_by_method
from rbi.analysis.statistics import bootstrap_interval, interquartile_mean
from rbi.text import aligned

Style = Literal["text", "markdown", "latex"]

_HEADER = ["Game", "Method", "Runs", "Median", "IQM", "95% interval", "Step hurt", "Largest drop"]
_COLUMNS = ["game", "method", "runs", "median", "iqm", "low", "high", "hurt", "drop"]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"${char}$" for char in "<>|"}
_log = logging.getLogger(__name__)


def summarise_runs(
    runs: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    *,
    mode: str | None = None,
    normalise: bool = False,
    pool: bool = False,
    pool_code: bool = False,
) -> pd.DataFrame:
    """Summarise the runs' final scores (not their best) for each environment and method.

    A run that has not finished counts with its latest score, and there is a warning.

    Args:
        runs: Evaluations or episodes, from `load_runs(..., config=True)`.
        by: What makes a method, whose runs count as its seeds: "algorithm", "identifier",
            "experiment", "seed", "code", a config key such as "optimiser.lr", or a list of these.
        mode: The evaluation mode to use, in the runs that have it. By default, each run's first.
            With "all", each mode is a method of its own, as an ensemble's members are by default.
        normalise: Scale Atari scores so that random play is 0 and a human is 1. Other environments
            are left out, with a warning.
        pool: Treat a method's runs as seeds even if their settings or your code differ. By default
            such runs are split into separate methods. Either way there is a warning.
        pool_code: Do so only for runs that differ in nothing but your code.

    Returns:
        A dataframe with a row for each environment and method. With `normalise`, a method that was
        run on every game also has a row over all of them. The columns are:

        - `game`, `method` and `runs`: the environment, the method and its number of runs.
        - `median` and `iqm`: the median and the interquartile mean of the final scores.
        - `low` and `high`: the IQM's 95% stratified bootstrap interval, or NaN for a single run.
        - `hurt`: the fraction of all evaluations in which the policy improvement step lowered the
          score, or NaN for an algorithm without such a step.
        - `drop`: the median over runs of the largest fall of the score below its best so far.

    Raises:
        RbiError: If `runs` has no scores or no config columns, a value of `by` or `mode` is
            unknown, or `normalise` is set and no run is on one of the 57 Atari games with a human
            score.
    """
    return summarise(scores_by_method(runs, by, mode, normalise, pool, pool_code), normalise)


def summarise(scores: pd.DataFrame, over_games: bool) -> pd.DataFrame:
    """Build the table of `summarise_runs` from the result of `scores_by_method`.

    With `over_games`, add a row over all games for each method that was run on all of them.
    """
    below_best = scores.groupby("run")["score"].cummax() - scores["score"]
    finals = scores.assign(
        drop=below_best.groupby(scores["run"]).transform("max"),
        hurt=(scores["gain"] < 0).groupby(scores["run"]).transform("sum"),
        compared=scores.groupby("run")["gain"].transform("count"),
    ).drop_duplicates("run", keep="last")
    if unfinished := int((finals["state"] != "finished").sum()):
        _log.warning("%d run(s) have not finished, and count with their latest score.", unfinished)
    rows = [
        _row(game, method, group) for (game, method), group in finals.groupby(["game", "method"])
    ]
    if over_games and (games := finals["game"].nunique()) > 1:
        rows += [
            _row(f"all {games}", method, group)
            for method, group in finals.groupby("method")
            if group["game"].nunique() == games
        ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def render(summary: pd.DataFrame, style: Style) -> str:
    """Format the table of `summarise` as aligned text, Markdown or LaTeX."""
    rows = [_HEADER]
    for game, method, runs, median, iqm, low, high, hurt, drop in summary.itertuples(index=False):
        interval = "" if np.isnan(low) else f"{_format_number(low)} to {_format_number(high)}"
        safety = ["" if np.isnan(hurt) else f"{hurt:.0%}", _format_number(drop)]
        averages = [_format_number(median), _format_number(iqm)]
        rows.append([game, method, str(runs), *averages, interval, *safety])
    if style == "latex":
        head, *body = (" & ".join(map(_escape_latex, row)) + r" \\" for row in rows)
        lines = [r"\begin{tabular}{llrrrrrr}", r"\hline", head, r"\hline", *body, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}"])
    if style == "markdown":
        head, *body = ("| " + " | ".join(map(_escape_markdown, row)) + " |" for row in rows)
        return "\n".join([head, "|---|---|" + "--:|" * 6, *body])
    return aligned(rows, left=2)


def _row(game: str, method: str, finals: pd.DataFrame) -> list[Any]:
    """Return the table's row for `finals`, which holds the last evaluation of each run."""
    scores = finals["score"].to_numpy()
    interval = bootstrap_interval(
        [group.to_numpy() for _, group in finals.groupby("game")["score"]]
    )
    averages = np.median(scores), interquartile_mean(scores)
    hurt = finals["hurt"].sum() / compared if (compared := finals["compared"].sum()) else np.nan
    return [game, method, len(scores), *averages, *interval, hurt, finals["drop"].median()]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", text).replace("\n", " ")
