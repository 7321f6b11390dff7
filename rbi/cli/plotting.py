"""The command that draws learning curves and sums up final scores."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from rbi.cli.options import BaseDir, option
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue

_SUFFIXES = (".png", ".pdf", ".svg")


class TableStyle(enum.StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    LATEX = "latex"


Filter = Annotated[list[str] | None, option(help="Only these runs. May repeat.", metavar="NAME")]


def plot(
    runs: Annotated[
        list[str] | None, typer.Argument(help="By default, all in the base directory.")
    ] = None,
    game: Filter = None,
    algorithm: Filter = None,
    identifier: Filter = None,
    by: Annotated[
        list[str] | None,
        option(
            help="A curve for each algorithm, identifier or value of a config key.", metavar="KEY"
        ),
    ] = None,
    x: Annotated[
        str, option("--x", help="frames, steps, updates or time.", metavar="AXIS")
    ] = "frames",
    mode: Annotated[str | None, option(help="Such as behavioural, or all.", metavar="NAME")] = None,
    training: Annotated[
        bool, option("--training", help="Draw training episodes instead of evaluations.")
    ] = False,
    normalise: Annotated[
        bool, option("--normalise", "--normalize", help="Human-normalised Atari scores.")
    ] = False,
    pool: Annotated[
        bool, option("--pool", help="Pool runs even if their settings differ.")
    ] = False,
    table: Annotated[TableStyle, option(help="The form of the summary.")] = TableStyle.TEXT,
    out: Annotated[
        Path, option("--out", "-o", help="PNG, PDF or SVG. [default: results.png]", metavar="FILE")
    ] = Path("results.png"),
    base_dir: BaseDir = None,
) -> None:
    """Draw learning curves over seeds, and print a table of final scores."""
    if out.suffix.lower() not in _SUFFIXES:
        raise RbiError(f"--out {out} has to end in {' or '.join(_SUFFIXES)}.")
    catalogue = Catalogue(base_dir)
    named = {run.path: run for run in map(catalogue.find, runs or ())}
    from rbi.analysis.comparing import scores_by_method
    from rbi.analysis.loading import load_tables
    from rbi.analysis.plotting import plot_scores
    from rbi.analysis.summary import render, summarise

    rows = load_tables(
        named.values() or catalogue.runs(),
        "episodes" if training else "evaluations",
        config=True,
        game=game,
        algorithm=algorithm,
        identifier=identifier,
    )
    scores = scores_by_method(rows, by or "algorithm", mode, normalise, pool)
    try:
        plot_scores(scores, x, normalise).savefig(out)
    except OSError as error:
        raise RbiError(
            f"{out} can't be written: {error.strerror}. Choose another --out."
        ) from error
    if not training:  # One training episode is no final score.
        print(render(summarise(scores, normalise), table.value))
    typer.echo(f"Curves: {out.resolve()}", err=True)
