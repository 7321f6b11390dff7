"""One self-contained HTML page about a set of runs: figures, tables, settings and provenance."""

import base64
import io
import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from rbi.analysis.comparing import Comparison, lacking_games
from rbi.analysis.methods import counts
from rbi.analysis.plotting import plot_scores
from rbi.analysis.summary import summarise
from rbi.analysis.tables import Table, table_of
from rbi.config.overrides import TomlFile
from rbi.errors import RbiError
from rbi.runs.directory import RunDirectory
from rbi.runs.record import Record

_TITLES = {
    "scores": "Learning curves and final scores",
    "aggregates": "Over all environments",
    "iqm": "IQM over training",
    "profile": "Performance profiles",
    "improvement": "Probability of improvement",
}
_WITH_TABLE = ("scores", "aggregates", "improvement")


class _Section(NamedTuple):
    title: str
    picture: str
    """An SVG file in base 64."""
    table: Table | None


def report(
    scores: pd.DataFrame,
    how: Comparison,
    x: str,
    runs: Sequence[RunDirectory],
    study: Path | None,
    command: str,
) -> str:
    """Return the page for the result of `scores_by_method`. `command` is the one that writes it."""
    own = scores[scores["source"].isna()]
    methods = own.groupby("run")["method"].first()
    # An evaluation mode that counts as a method has the mode's name after the run's path.
    method_of = {str(Path(name).parent): method for name, method in methods.items()} | dict(methods)
    shown = {run: run.record() for run in runs if str(run.path) in method_of}
    template = (resources.files("rbi.analysis") / "report.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    repeat = [shlex.join(["rbi", "sweep", str(study)])] if study else map(_train_command, shown)
    return page.from_string(template).render(
        title=study.stem if study else "Results",
        runs=len(shown),
        unfinished=sum(run.state != "finished" for run in shown),
        lacking=lacking_games(own),
        sections=list(_sections(scores, how, x)),
        settings=_differing_settings(
            [(method_of[str(run.path)], one) for run, one in shown.items()]
        ),
        versions=_versions(list(shown.values())),
        commands="\n".join([*repeat, command]),
        study=study and TomlFile(study).text,
    )


def _sections(scores: pd.DataFrame, how: Comparison, x: str) -> Iterator[_Section]:
    """Yield the learning curves, and each comparison over all environments that the runs allow."""
    yield _section(scores, how, x)
    has_one_scale = how.scale and scores["game"].nunique() > 1
    for kind in list(_TITLES)[1:] if has_one_scale else ["improvement"]:
        against = how.against if kind == "aggregates" else None
        rows = scores if against else scores[scores["source"].isna()]
        with suppress(RbiError):  # Too few methods have run on every environment.
            yield _section(rows, replace(how, kind=kind, against=against), x)


def _section(scores: pd.DataFrame, how: Comparison, x: str) -> _Section:
    file = io.BytesIO()
    figure = plot_scores(scores, how, x if how.kind in ("scores", "iqm") else "frames")
    figure.savefig(file, format="svg")
    table = table_of(summarise(scores, how)) if how.kind in _WITH_TABLE else None
    return _Section(_TITLES[how.kind], base64.b64encode(file.getvalue()).decode(), table)


def _differing_settings(records: Sequence[tuple[str, Record]]) -> Table:
    """Return each method's values of the keys whose values differ among the runs that have them."""
    cells = pd.DataFrame(
        (key, method, json.dumps(value, ensure_ascii=False))
        for method, record in records
        for key, value in record.latest.config.items()
        if counts(key)
    ).set_axis(["key", "method", "value"], axis=1)
    cells = cells[cells.groupby("key")["value"].transform("nunique") > 1].drop_duplicates()
    table = cells.groupby(["key", "method"])["value"].agg(" or ".join).unstack(fill_value="")
    return Table(
        ["Setting", *table], table.reset_index().to_numpy().tolist(), 1 + table.shape[1], []
    )


def _versions(records: Sequence[Record]) -> Table:
    """Return all values that the launches have of each version, commit and kind of hardware."""
    found: dict[str, dict[Any, None]] = {}
    for launch in (launch for record in records for launch in record.launches):
        values = {**launch.versions, "rbi's commit": launch.git_commit, "hardware": launch.hardware}
        values |= launch.code.described() if launch.code else {}
        for name, value in values.items():
            found.setdefault(name, {}).update({value: None} if value else {})
    rows = [[name, "; ".join(values)] for name, values in found.items() if values]
    return Table(["Part", "Version"], rows, 2, [])


def _train_command(run: RunDirectory) -> str:
    record = run.record()
    names = [record.algorithm_id, record.identity.identifier, record.game_id]
    first = record.launches[0]
    flags = ["--init-from", first.init_from] if first.init_from else []
    flags += ["--serial"] * first.serial
    return shlex.join(["rbi", "train", *names, "--config", str(run.config_file), *flags])
