"""What the user asked for, from the command line or from Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rbi.config.overrides import Override
from rbi.runs.directory import RunDirectory
from rbi.runs.run import Evaluation
from rbi.runtime.common.messages import Cluster
from rbi.runtime.launch.run_selector import RunSelector
from rbi.runtime.metrics.status import Status


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """Everything that the user asked for in one launch, which is one start of a learner on a run.

    The `overrides` become part of the run's config. The other fields hold for this launch only.
    """

    run: RunSelector | RunDirectory
    """The run to create or resume."""
    overrides: Sequence[Override] = ()
    workers: Literal["own", "serial", "outside"] = "own"
    """The learner starts its workers, runs them itself, or leaves them to another command."""
    cluster: Cluster | None = None
    """The cluster that runs the learner's own actors, if this machine does not."""
    store_dir: Path | None = None
    max_minutes: float | None = None
    from_best: bool = False
    """Whether to continue from the weights of the best evaluation."""
    init_from: str | None = None
    """A run or an exported file, whose weights a new run starts from. It may end in :encoder."""
    base_dir: Path | None = None
    """Where to look for the run that `init_from` names."""
    allow_import: bool = False
    """Whether to import the code that another user's run or file names."""
    on_status: Callable[[Status], None] = lambda _: None
    """Called with the run's progress, again and again while it trains."""
    on_evaluation: Callable[[Evaluation], None] = lambda _: None
    """Called with each finished evaluation, in order."""
