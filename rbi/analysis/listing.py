"""The state and progress of runs as plain dicts, for `rbi list` and the viewer."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rbi.errors import RbiError
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.live_status import LiveStatus
from rbi.store.store import Store

_log = logging.getLogger(__name__)


def describe_runs(runs: Iterable[RunDirectory]) -> list[dict[str, Any]]:
    """Return a dict for each run. A run that can't be read is skipped with a warning."""
    described = []
    for run in runs:
        try:
            described.append(_describe(run))
        except RbiError as error:
            _log.warning("%s", error)
    return described


def _describe(run: RunDirectory) -> dict[str, Any]:
    """Describe a run from its record, its newest checkpoint and, if it runs, its live status."""
    record, manifest = run.record(), Checkpoints(run).newest_manifest()
    last, best = (
        (manifest.evaluations.last, manifest.evaluations.best) if manifest else (None, None)
    )
    launch, state = record.latest, run.state
    described = {
        "path": str(run.path),
        **record.identity.model_dump(),
        "experiment": record.experiment,
        "state": state,
        "steps": manifest.moment.step if manifest else 0,
        "total_steps": launch.config["steps"],
        "score": last.score if last else None,
        "best_score": best.score if best else None,
        "error": record.error,
        "started": launch.started,
        "host": launch.host,
    }
    if state == "running":
        with suppress(RbiError, OSError):  # The store may be another user's, or another machine's.
            if data := Store(Path(launch.store)).get("status"):
                described |= LiveStatus.model_validate_json(data).model_dump()
    return described
