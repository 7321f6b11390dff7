"""The public view of a run and of an evaluation: `rbi.Run` and `rbi.Evaluation`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rbi.aliases import with_former_keys
from rbi.runs.catalogue import Catalogue
from rbi.runs.checkpoints import Checkpoints

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Evaluation:
    """The scores of the weights that a run had at `step`."""

    step: int
    """The agent steps that the run had made when the weights were taken."""
    updates: int
    """The updates that it had made by then."""
    seconds: float
    """The time that it had trained for by then, over all launches."""
    score: float
    """The mean score of the algorithm's first evaluation mode."""
    scores: dict[str, list[float]]
    """The score of each episode, by evaluation mode."""


class Run:
    """A run on disk, live or not. Each property and method reads the files again.

    Args:
        run: Its path, or a unique part of its name.
        base_dir: Where to look for that name; by default $RBI_BASE_DIR or ~/data/rbi.
    """

    def __init__(
        self, run: str | os.PathLike[str], base_dir: str | os.PathLike[str] | None = None
    ) -> None:
        self._directory = Catalogue(Path(base_dir) if base_dir else None).find(os.fspath(run))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        """The run's directory."""
        return self._directory.path

    @property
    def state(self) -> str:
        """One of running, finished, stopped, failed and killed."""
        return self._directory.state

    @property
    def config(self) -> dict[str, Any]:
        """The settings of its latest launch, by dotted key.

        A key that was renamed is there under its former name too.
        """
        return with_former_keys(self._directory.record().latest.config)

    @property
    def steps(self) -> int:
        """The number of agent steps in its last checkpoint."""
        manifest = Checkpoints(self._directory).newest_manifest()
        return manifest.moment.step if manifest else 0

    @property
    def score(self) -> float | None:
        """The mean score of the last evaluation in its last checkpoint, if there is one."""
        manifest = Checkpoints(self._directory).newest_manifest()
        return manifest.evaluations.last.score if manifest and manifest.evaluations.last else None

    def episodes(self) -> pd.DataFrame:
        """Return a dataframe with a row for each training episode."""
        return self._table("episodes")

    def evaluations(self) -> pd.DataFrame:
        """Return a dataframe with a row for each evaluation episode."""
        return self._table("evaluations")

    def metrics(self) -> pd.DataFrame:
        """Return a dataframe with a row for each metric and logging period."""
        return self._table("metrics")

    def _table(self, name: str) -> pd.DataFrame:
        from rbi.runs.dataframes import dataframe  # Pandas is slow to import.

        return dataframe(self._directory, name)
