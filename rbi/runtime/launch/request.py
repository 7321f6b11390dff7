"""How a learner is to be launched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rbi.config.overrides import Override
from rbi.runs.run import Evaluation
from rbi.runtime.common.messages import Cluster
from rbi.runtime.metrics.status import Status


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """Unlike the config, this holds for one launch only."""

    overrides: Sequence[Override] = ()
    workers: Literal["own", "serial", "outside"] = "own"
    """The learner starts its workers, runs them itself, or leaves them to another command."""
    cluster: Cluster | None = None
    """Where its own actors run, if not on this machine."""
    store_dir: Path | None = None
    max_minutes: float | None = None
    from_best: bool = False
    """Train on from the weights of the best evaluation."""
    init_from: str | None = None
    """A run or an exported file, whose weights a new run starts from."""
    base_dir: Path | None = None
    """Where to look for that run."""
    allow_import: bool = False
    """Go on with a run of someone else's, though that imports the code that it names."""
    show: Callable[[Status], None] = lambda _: None
    on_evaluation: Callable[[Evaluation], None] = lambda _: None
