"""Draw the evaluation curves of some runs of one game, against steps and against minutes.

Usage: python scripts/draw_docs_curves.py PICTURE RUN...
"""

import sys

from matplotlib.figure import Figure

from rbi.runs.catalogue import Catalogue
from rbi.runs.dataframes import dataframe


def main() -> None:
    picture, *names = sys.argv[1:]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    by_steps, by_minutes = figure.subplots(1, 2, sharey=True)
    for number, name in enumerate(names):
        run = Catalogue(None).find(name)
        identity, modes = (
            run.record().identity,
            dataframe(run, "evaluations").groupby("mode", sort=False),
        )
        for place, (mode, episodes) in enumerate(modes):
            curve = episodes.groupby("step")[["seconds", "score"]].mean()
            label = f"{identity.algorithm}, {mode}" if len(modes) > 1 else identity.algorithm
            style = ":" if place else ".-"
            by_steps.plot(curve.index / 1000, curve["score"], f"C{number}{style}", label=label)
            by_minutes.plot(curve["seconds"] / 60, curve["score"], f"C{number}{style}")
    by_steps.set(xlabel="Agent steps, thousands", ylabel=f"Evaluation score on {identity.game}")
    by_minutes.set(xlabel="Minutes")
    for axes in (by_steps, by_minutes):
        axes.grid(alpha=0.3)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main()
