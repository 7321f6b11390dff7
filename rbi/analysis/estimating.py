"""`rbi.estimate`, which judges a run's policies from logs alone."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rbi.analysis.figures.gains import draw_gains
from rbi.config.overrides import Override
from rbi.errors import empty_argument
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory
from rbi.settings import flatten
from rbi.store.files import write_whole
from rbi.tools.estimation.judging import Request, judge_run
from rbi.tools.estimation.report import Report


def estimate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    *,
    confidence: float = 0.95,
    return_range: tuple[float, float] | None = None,
    improvement: str | Sequence[str] = (),
    discount: float = 1.0,
    config: Mapping[str, Any] | None = None,
    checkpoint: str | int = "last",
    seed: int = 0,
    base_dir: str | os.PathLike[str] | None = None,
    allow_import: bool = False,
) -> dict[str, Any]:
    """Estimate from logs alone whether a run's policies are better, as `rbi estimate` does.

    Args:
        run: A run with discrete actions: its path, or a unique part of its name.
        data: A data set. By default, the episodes that an offline run has held out.
        confidence: The probability with which all of the lower bounds hold together.
        return_range: The lowest and the highest return that an episode can have. With it, the bound
            is the guaranteed one, and without it the bootstrap.
        improvement: The improvement steps to judge. By default each one for an offline run, and for
            any other run its own policy.
        discount: The discount of the returns. With 1 they are the episodes' scores.
        config: Other values for the steps' settings `rbi.*`.

    The other arguments are the command's options of the same names.

    Returns:
        What it has written to estimate.json in the run's directory, beside estimate.png.

    Raises:
        RbiError: The input is wrong, or the data does not suit the run.
    """
    if data == "":
        raise empty_argument("data")
    request = Request(
        data=None if data is None else Path(data),
        confidence=confidence,
        return_range=return_range,
        improvement=[improvement] if isinstance(improvement, str) else improvement,
        discount=discount,
        overrides=[Override(key, value, "config") for key, value in flatten(config or {})],
        checkpoint=str(checkpoint),
        seed=seed,
        allow_import=allow_import,
    )
    found = Catalogue(Path(base_dir) if base_dir else None).find(os.fspath(run))
    return write_estimate(found, request).model_dump(mode="json")


def write_estimate(run: RunDirectory, request: Request) -> Report:
    """Judge the run, and write estimate.json and estimate.png in its directory."""
    report, path, picture = judge_run(run, request), Report.path_in(run), io.BytesIO()
    write_whole(path, [report.model_dump_json(indent=1).encode()])
    draw_gains(report).savefig(picture, format="png")
    write_whole(path.with_suffix(".png"), [picture.getvalue()])
    return report
