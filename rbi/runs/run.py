"""What a user's program sees of a run."""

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
    updates: int
    seconds: float
    score: float
    """The mean of the algorithm's first mode."""
    scores: dict[str, list[float]]
    """Each episode's, by mode."""


class Run:
    """A run on disk, live or not. Whatever is asked of it is read anew.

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
        return self._directory.path

    @property
    def state(self) -> str:
        """One of running, finished, stopped, failed and killed."""
        return self._directory.state

    @property
    def config(self) -> dict[str, Any]:
        """The settings of its latest launch, by dotted key."""
        return with_former_keys(self._directory.record().latest.config)

    @property
    def steps(self) -> int:
        """Agent steps in its last checkpoint."""
        manifest = Checkpoints(self._directory).newest_manifest()
        return manifest.moment.step if manifest else 0

    @property
    def score(self) -> float | None:
        """The mean of the last evaluation in that checkpoint, if there is one."""
        manifest = Checkpoints(self._directory).newest_manifest()
        return manifest.evaluations.last.score if manifest and manifest.evaluations.last else None

    def episodes(self) -> pd.DataFrame:
        """A row for each training episode."""
        return self._table("episodes")

    def evaluations(self) -> pd.DataFrame:
        """A row for each evaluation episode."""
        return self._table("evaluations")

    def metrics(self) -> pd.DataFrame:
        """A row for each metric and logging period."""
        return self._table("metrics")

    def _table(self, name: str) -> pd.DataFrame:
        from rbi.runs.dataframes import dataframe  # Pandas is slow to import.

        return dataframe(self._directory, name)
