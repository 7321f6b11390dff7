"""The command that plots learning curves and summarises final scores."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from rbi.cli.options import BaseDir, option
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue

_SUFFIXES = (".png", ".pdf", ".svg")


class TableStyle(enum.StrEnum):
    """The formats of the table of final scores."""

    TEXT = "text"
    MARKDOWN = "markdown"
    LATEX = "latex"


def _filter(name: str) -> object:
    return option(help=f"Plot only the runs of this {name}. May be repeated.", metavar="NAME")


def plot(
    runs: Annotated[
        list[str] | None,
        typer.Argument(help="The runs to plot. [default: all in the base directory]"),
    ] = None,
    game: Annotated[list[str] | None, _filter("environment")] = None,
    algorithm: Annotated[list[str] | None, _filter("algorithm")] = None,
    identifier: Annotated[list[str] | None, _filter("identifier")] = None,
    by: Annotated[
        list[str] | None,
        option(
            help="Plot a curve for each algorithm, identifier, version of your code, or value of "
            "a config key. May be repeated. [default: algorithm]",
            metavar="KEY",
        ),
    ] = None,
    x: Annotated[
        str,
        option(
            "--x",
            help="The x axis: frames, steps, updates or time. [default: frames]",
            metavar="AXIS",
        ),
    ] = "frames",
    mode: Annotated[
        str | None,
        option(help="The evaluation mode to plot, such as behavioural, or all.", metavar="NAME"),
    ] = None,
    training: Annotated[
        bool, option("--training", help="Plot training episodes instead of evaluations.")
    ] = False,
    normalise: Annotated[
        bool,
        option("--normalise", "--normalize", help="Show Atari scores as human-normalised scores."),
    ] = False,
    pool: Annotated[
        bool,
        option(
            "--pool",
            help="Treat runs as seeds of one method even if their settings or code differ.",
        ),
    ] = False,
    pool_code: Annotated[
        bool,
        option("--pool-code", help="Treat runs as seeds of one method if only your code differs."),
    ] = False,
    table: Annotated[
        TableStyle, option(help="The format of the table of final scores. [default: text]")
    ] = TableStyle.TEXT,
    out: Annotated[
        Path,
        option(
            "--out",
            "-o",
            help="The picture to write: PNG, PDF or SVG. [default: results.png]",
            metavar="FILE",
        ),
    ] = Path("results.png"),
    base_dir: BaseDir = None,
) -> None:
    """Plot learning curves over seeds, and print a table of final scores."""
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
    scores = scores_by_method(rows, by or "algorithm", mode, normalise, pool, pool_code)
    try:
        plot_scores(scores, x, normalise).savefig(out)
    except OSError as error:
        raise RbiError(
            f"{out} can't be written: {error.strerror}. Choose another --out."
        ) from error
    if not training:  # One training episode is not a final score.
        print(render(summarise(scores, normalise), table.value))
    typer.echo(f"Curves: {out.resolve()}", err=True)
