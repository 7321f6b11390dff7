"""The commands that compare runs: a figure with its table, and a report."""

import enum
import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from rbi.cli.options import AllowImport, BaseDir, Invocation, option, with_options
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory

if TYPE_CHECKING:
    import pandas as pd

    from rbi.analysis.comparing import Comparison

_SUFFIXES = (".png", ".pdf", ".svg")
_log = logging.getLogger(__name__)

Runs = Annotated[
    list[str] | None,
    typer.Argument(help="Runs, or one study's TOML file. [default: all in the base directory]"),
]


class TableStyle(enum.StrEnum):
    """The formats of the table of final scores."""

    TEXT = "text"
    MARKDOWN = "markdown"
    LATEX = "latex"


def _filter(name: str) -> object:
    return option(help=f"Use only the runs of this {name}. May be repeated.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """The flags that select runs, and say how they are compared."""

    game: Annotated[list[str] | None, _filter("environment")] = None
    algorithm: Annotated[list[str] | None, _filter("algorithm")] = None
    identifier: Annotated[list[str] | None, _filter("identifier")] = None
    by: Annotated[
        list[str] | None,
        option(
            help="Plot a curve for each algorithm, identifier, version of your code, or value of "
            "a config key. May be repeated. [default: algorithm, and a study's variant]",
            metavar="KEY",
        ),
    ] = None
    x: Annotated[
        str,
        option(
            "--x",
            help="The x axis: frames, steps, updates or time. [default: frames]",
            metavar="AXIS",
        ),
    ] = "frames"
    mode: Annotated[
        str | None,
        option(help="The evaluation mode to plot, such as behavioural, or all.", metavar="NAME"),
    ] = None
    metric: Annotated[
        str | None,
        option(
            help="Use this in place of the score, such as loss/total or length.", metavar="NAME"
        ),
    ] = None
    normalise: Annotated[
        bool,
        option("--normalise", "--normalize", help="Show Atari scores as human-normalised scores."),
    ] = False
    min_max: Annotated[
        bool, option("--min-max", help="Scale each environment's scores to lie between 0 and 1.")
    ] = False
    against: Annotated[
        str | None,
        option(help="Add the published scores of this protocol and budget.", metavar="published"),
    ] = None
    label: Annotated[
        list[str] | None,
        option(
            help="Rename a method, an environment or the score's axis. May be repeated.",
            metavar="OLD=NEW",
        ),
    ] = None
    pool: Annotated[
        bool,
        option(
            "--pool",
            help="Treat runs as seeds of one method even if their settings or code differ.",
        ),
    ] = False
    pool_code: Annotated[
        bool,
        option("--pool-code", help="Treat runs as seeds of one method if only your code differs."),
    ] = False
    base_dir: BaseDir = None
    allow_import: AllowImport = False
    invocation: Invocation


@with_options
def plot(
    options: CompareOptions,
    runs: Runs = None,
    kind: Annotated[
        str,
        option(
            help="scores for learning curves or, over all environments, aggregates, profile, iqm "
            "or improvement. [default: scores]",
            metavar="NAME",
        ),
    ] = "scores",
    training: Annotated[
        bool, option("--training", help="Plot training episodes instead of evaluations.")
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
) -> None:
    """Plot learning curves over seeds, and print a table of final scores."""
    if out.suffix.lower() not in _SUFFIXES:
        raise RbiError(f"--out {out} has to end in {' or '.join(_SUFFIXES)}.")
    if training and (kind != "scores" or options.against):
        raise RbiError("One training episode is no final score. Leave out --training.")
    import matplotlib

    from rbi.analysis.plotting import plot_scores
    from rbi.analysis.summary import summarise
    from rbi.analysis.tables import render, table_of

    scores, how = _scores(_select(runs or [], options), options, kind, training)
    figure = plot_scores(scores, how, options.x)
    # Publishers refuse the Type 3 fonts that are the default.
    with _writing(out), matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(out)
    if not training:
        of_table = replace(how, kind="aggregates") if kind in ("profile", "iqm") else how
        print(render(table_of(summarise(scores, of_table)), table.value))
    typer.echo(f"Curves: {out.resolve()}", err=True)


@with_options
def report(
    options: CompareOptions,
    runs: Runs = None,
    out: Annotated[
        Path,
        option("--out", "-o", help="The page to write. [default: report.html]", metavar="FILE"),
    ] = Path("report.html"),
) -> None:
    """Write one HTML page with the runs' curves, tables, differing settings and versions."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise RbiError(f"--out {out} has to end in .html.")
    from rbi.analysis import report

    selection = _select(runs or [], options)
    scores, how = _scores(selection, options, "scores", training=False)
    command = shlex.join(["rbi", *options.invocation.arguments])
    page = report.report(scores, how, options.x, selection.runs, selection.study, command)
    with _writing(out):
        out.write_text(page, "utf-8", errors="backslashreplace")
    print(out.resolve())


class _Selection(NamedTuple):
    runs: list[RunDirectory]
    study: Path | None = None
    variants: dict[str, str] | None = None
    """For a study, the variant of each run that has one, by the run's path."""


def _select(names: Sequence[str], options: CompareOptions) -> _Selection:
    """Return the runs with these names, those of a study file, or else all."""
    catalogue = Catalogue(options.base_dir)
    if not any(name.lower().endswith(".toml") and not Path(name).is_dir() for name in names):
        named = {run.path: run for run in map(catalogue.find, names)}
        return _Selection(list(named.values()) or catalogue.runs())
    if len(names) > 1:
        raise RbiError(
            "Give one study file, or runs. To join studies, select them by --identifier."
        )
    from rbi.sweep.study import read_study, runs_by_job

    study, runs = Path(names[0]), runs_by_job(catalogue)
    jobs = read_study(study, options.allow_import)
    if not (started := [(job, runs[job.key]) for job in jobs if job.key in runs]):
        raise RbiError(f"{catalogue.results} has no run of {study}. Start them with `rbi sweep`.")
    if missing := len(jobs) - len(started):
        _log.warning("%d of the study's %d runs have not started.", missing, len(jobs))
    variants = {str(run.path): job.variant for job, run in started if job.variant}
    return _Selection([run for _, run in started], study, variants)


def _scores(
    selection: _Selection, options: CompareOptions, kind: str, training: bool
) -> tuple["pd.DataFrame", "Comparison"]:
    """Load the selected runs' scores by method."""
    from rbi.analysis.comparing import Comparison, scores_by_method
    from rbi.analysis.figures.curves import MAX_POINTS
    from rbi.analysis.loading import load_tables, table_with
    from rbi.analysis.methods import VARIANT

    if options.normalise and options.min_max:
        raise RbiError("Give --normalise or --min-max, and not both.")
    how = Comparison(
        by=options.by or ["algorithm", *([VARIANT] if selection.variants else [])],
        kind=kind,
        mode=options.mode,
        metric=options.metric,
        normalise="min-max" if options.min_max else options.normalise,
        pool=options.pool,
        pool_code=options.pool_code,
        against=options.against,
    )
    table = "episodes" if training else "evaluations"
    rows, settings = load_tables(
        selection.runs,
        table_with(selection.runs, options.metric, table) if options.metric else table,
        metric=options.metric,
        points=MAX_POINTS,
        game=options.game,
        algorithm=options.algorithm,
        identifier=options.identifier,
    )
    if selection.variants:
        rows[VARIANT] = rows["run"].map(selection.variants)
    scores = scores_by_method(rows, how, settings)
    how = replace(how, labels=_labels(options.label or [], how.renamable(scores)))
    return how.renamed(scores), how


def _labels(assignments: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Split each OLD=NEW. Both may hold a =, so OLD is the longest label that it starts with."""
    labels = {}
    for text in assignments:
        if not (fitting := [old for old in known if text.startswith(f"{old}=")]):
            raise RbiError(f"--label {text} has to be OLD=NEW, with one of: {'; '.join(known)}.")
        old = max(fitting, key=len)
        labels[old] = text[len(old) + 1 :]
    return labels


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RbiError(
            f"{out} can't be written: {error.strerror}. Choose another --out."
        ) from error
