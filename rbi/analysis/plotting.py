"""`rbi.plot_runs`, which draws any kind of figure from a dataframe of runs."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from rbi.analysis.comparing import Comparison, scores_by_method
from rbi.analysis.figures import estimates
from rbi.analysis.figures.canvas import XAxis
from rbi.analysis.figures.curves import draw_curves
from rbi.analysis.figures.final_scores import draw_final_scores, would_overlap
from rbi.errors import RbiError


def plot_runs(
    runs: pd.DataFrame,
    by: str | Sequence[str] = "algorithm",
    *,
    kind: str = "scores",
    x: str = "frames",
    mode: str | None = None,
    metric: str | None = None,
    normalise: bool | str = False,
    pool: bool = False,
    pool_code: bool = False,
    labels: Mapping[str, str] | None = None,
    against: str | None = None,
) -> Figure:
    """Plot learning curves, or a comparison of methods over all environments.

    Args:
        runs: A table from `load_runs(..., config=True)`.
        by: What makes a method, whose runs count as its seeds: "algorithm", "identifier",
            "experiment", "seed", "code", a config key such as "optimiser.lr", or a list of these.
        kind: "scores" has a panel for each environment, with each method's median over seeds in a
            band between the quartiles. Methods that have one evaluation each get rows of points
            instead. The others are over all environments: "aggregates" (median, IQM, mean and
            more), "profile", "iqm" (over training) and "improvement".
        x: The x axis: "frames", "steps", "updates" or "time". Outside Atari, frames are steps.
        mode: The evaluation mode to use, in the runs that have it. By default, each run's first.
            With "all", each mode is a method of its own, as an ensemble's members are by default.
        metric: Use this in place of the score: a name in the table of metrics, such as
            "loss/total", or a column of the other tables, such as "length".
        normalise: With True, scale Atari scores so that random play is 0 and a human is 1, and
            leave out other environments with a warning. With "min-max", scale each environment's
            lowest evaluation to 0 and its highest to 1.
        pool: Treat a method's runs as seeds even if their settings or your code differ. By default
            such runs are split into separate methods. Either way there is a warning. Runs with
            different protocols are never pooled.
        pool_code: Do so only for runs that differ in nothing but your code.
        labels: New names for methods, environments and the score's axis, by their present ones.
        against: With "published", add the published scores of the runs' protocol and budget.

    Returns:
        A matplotlib figure. Save it with `savefig`.

    Raises:
        RbiError: If `runs` has no scores or no config columns, an argument has an unknown value, or
            the scores of several environments are to be aggregated without `normalise`.
    """
    how = Comparison(
        by=by,
        kind=kind,
        mode=mode,
        metric=metric,
        normalise=normalise,
        pool=pool,
        pool_code=pool_code,
        labels=labels or {},
        against=against,
    )
    return plot_scores(scores_by_method(runs, how), how, x)


def plot_scores(scores: pd.DataFrame, how: Comparison, x: str = "frames") -> Figure:
    """Draw the figure of `plot_runs` from the result of `scores_by_method`."""
    match how.kind:
        case "scores" if would_overlap(scores, XAxis.named(x)):
            return draw_final_scores(scores, how)
        case "scores":
            return draw_curves(scores, how, XAxis.named(x))
        case "iqm":
            return estimates.draw_iqm(scores, how, XAxis.named(x))
        case _ if x != "frames":
            raise RbiError(
                f"The kind {how.kind} shows final scores, with no x axis. Leave that out."
            )
        case "aggregates":
            return estimates.draw_aggregates(scores, how)
        case "profile":
            return estimates.draw_profiles(scores, how)
    return estimates.draw_improvements(scores, how)
