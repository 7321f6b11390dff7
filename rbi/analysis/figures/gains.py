"""The figure of `rbi estimate`: each policy's estimated gain, and the lower bound on it."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rbi.analysis.figures.canvas import add_panel, new_figure
from rbi.tools.estimation.report import Report

_MARKERS = {"Doubly robust": "o", "Importance sampling": "x", "Fitted Q": "+", "Lower bound": "|"}
_ACCEPTED, _REFUSED, _UNKNOWN = "C2", "C3", "0.55"


def draw_gains(report: Report) -> Figure:
    """Draw a row for each policy. Where the logs can't tell, only fitted Q's estimate is drawn."""
    styles = {
        name: Line2D([], [], color="0.25", linestyle="", marker=marker)
        for name, marker in _MARKERS.items()
    }
    caption = f"{report.episodes:,} episodes, {report.probabilities} probabilities, {report.method}"
    figure = new_figure(7.6, 0.9 + 0.36 * len(report.improvements), styles, caption)
    axes, labels = add_panel(figure, 1, 1, 0), []
    for row, (name, one) in enumerate(report.improvements.items()):
        color = _ACCEPTED if one.accepted else _UNKNOWN if one.reason else _REFUSED
        labels.append(f"{name}: {'accepted' if one.accepted else one.reason or 'not accepted'}")
        axes.plot(one.fitted_q_gain, row, _MARKERS["Fitted Q"], color=color)
        if not one.reason:
            axes.plot([one.lower_bound, one.gain], [row, row], color=color, linewidth=2)
            axes.plot(one.gain, row, _MARKERS["Doubly robust"], color=color)
            axes.plot(one.lower_bound, row, _MARKERS["Lower bound"], color=color, markersize=12)
            axes.plot(
                one.importance_sampling_gain, row, _MARKERS["Importance sampling"], color=color
            )
    axes.axvline(0, color="0.25", linewidth=1)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel("Gain over the mean return in the logs")
    return figure
