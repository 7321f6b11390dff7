"""The moments of a launch at which its caller can act."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from rbi.config.config import Config
from rbi.experience.chunk import Episode
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters
from rbi.runtime.learner.learner import Learner
from rbi.runtime.metrics.logger import MetricsLogger


class LiveRun(NamedTuple):
    """The parts of a launch that its hooks may use."""

    config: Config
    directory: RunDirectory
    learner: Learner
    metrics_logger: MetricsLogger
    now: Callable[[], Counters]


class Hooks:
    """Is called in the learner's thread, and does nothing. A subclass runs the user's callbacks."""

    def on_start(self, run: LiveRun) -> None:
        """The learner is built or restored, and has published no weights yet."""

    def on_episodes(self, actor: int, episodes: Iterable[Episode]) -> None:
        """These training episodes of one actor have been logged."""

    def on_update(self, metrics: Mapping[str, float]) -> None:
        """An update has been made."""

    def on_checkpoint(self) -> None:
        """A checkpoint has been written."""

    def on_end(self, finished: bool) -> None:
        """The run has finished or was stopped, and its last checkpoint has been written."""
