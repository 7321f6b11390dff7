"""`rbi.Callback`: the user's code that is called while a run trains, and what it is given."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, SupportsFloat

import numpy as np

from rbi.errors import RbiError
from rbi.experience import chunk
from rbi.runs.packing import unpack
from rbi.runs.run import Evaluation, Run
from rbi.runtime.common.global_random import GlobalRandomState
from rbi.runtime.common.seeds import generator
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.learner.hooks import Hooks, LiveRun
from rbi.runtime.system.signals import StopRequest
from rbi.tools.trained_policy import TrainedPolicy

_FREQUENT_HOOKS = ("on_episode", "on_update")
"""What these log is averaged over the logging period."""


@dataclass(frozen=True)
class Episode:
    """A training episode that has ended. It includes exploration."""

    score: float
    """The sum of its raw rewards."""
    length: int
    """Its agent steps."""
    capped: bool
    """Whether a time limit truncated it."""
    rank: float
    """The exploration rank of its environment, between 0 and 1."""
    actor: int
    """The number of the actor that played it."""
    info: dict[str, float]
    """The values of `env.info_keys` at its last step."""


@dataclass
class _Requests:
    """What the callbacks have asked for, which is done once they have all returned."""

    metrics: list[tuple[str, float]] = field(default_factory=list)
    stop_reason: str | None = None


class Training:
    """The live run, as each method of a `Callback` is given it."""

    def __init__(self, run: LiveRun, requests: _Requests) -> None:
        self._config, self._run, self._learner = run.config, run.directory, run.learner
        self._requests = requests

    @property
    def run(self) -> Run:
        """The run on disk, with its path and its config."""
        return Run(self._run.path)

    @property
    def steps(self) -> int:
        """The agent steps so far, over all actors and all resumes."""
        return self._learner.steps

    @property
    def updates(self) -> int:
        """The updates so far."""
        return self._learner.updates

    @property
    def curriculum(self) -> Mapping[str, Any]:
        """The present value of each attribute in the config's `curriculum`. It is read-only."""
        values = self._learner.curriculum.values(self._learner.progress.fraction)
        return MappingProxyType(copy.deepcopy(values))

    def set_curriculum(self, name: str, value: Any) -> None:
        """Set an attribute of every actor's environments. The value is kept on a resume.

        The config's `curriculum` has to name the attribute, and it must have no schedule.
        """
        self._learner.curriculum.set(name, value)

    def log(self, name: str, value: SupportsFloat) -> None:
        """Log a number as the metric `callback/<name>`.

        Values from `on_episode` and `on_update` are averaged over each period of `log.every`
        steps. Any other gets a row of its own.
        """
        try:
            number = float(value)
        except (TypeError, ValueError, RuntimeError):
            number = math.nan
        if not math.isfinite(number):
            raise RbiError(f"The metric {name!r} can't be {value!r:.80}. Log one finite number.")
        self._requests.metrics.append((f"callback/{name}", number))

    def policy(self, mode: str | None = None, seed: int | None = None) -> TrainedPolicy:
        """Return the policy as `rbi.load_policy` does, with a copy of the present weights."""
        weights = unpack(self._learner.weights())
        saved = SavedAgent(self._config, weights, self._run.path, is_own=True, allow_import=False)
        return TrainedPolicy(saved, mode, seed)

    def stop(self) -> None:
        """Save the run and stop it, as soon as the work at hand is done. It can be resumed."""
        self._requests.stop_reason = "a callback"


class Callback:
    """The base class of the `callbacks` of `rbi.train`. Override the methods that you need.

    They run in the learner's process, and training waits for them. If one raises an exception, the
    run is saved and stops, and `rbi.train` passes the exception on.
    """

    def on_start(self, training: Training) -> None:
        """Called before the actors get their first weights, in a new run and on each resume."""

    def on_episode(self, training: Training, episode: Episode) -> None:
        """Called with each training episode, when its end reaches the learner."""

    def on_update(self, training: Training, metrics: Mapping[str, float]) -> None:
        """Called after each update, with its metrics by the names that they are logged under.

        They are empty if the update overflowed. On a GPU they may be those of two updates before,
        and are then empty twice after the start and after each checkpoint.
        """

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        """Called with each evaluation, in order."""

    def on_checkpoint(self, training: Training) -> None:
        """Called after each checkpoint is written."""

    def on_end(self, training: Training, finished: bool) -> None:
        """Called after the last checkpoint, if the run has `finished` or was stopped."""


_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


class CallbackRunner(Hooks):
    """Calls the callbacks in order. One that raises stops the run, and is not called again."""

    def __init__(self, callbacks: Iterable[Callback], stop: StopRequest) -> None:
        self._callbacks, self._stop = [_checked(one) for one in callbacks], stop
        self._overridden = {
            hook
            for hook in _HOOKS
            for one in self._callbacks
            if getattr(getattr(one, hook), "__func__", None) is not getattr(Callback, hook)
        }
        self._requests = _Requests()
        self.error: Exception | None = None
        """The first exception that a callback has raised."""

    def on_start(self, run: LiveRun) -> None:
        self._run, self._training = run, Training(run, self._requests)
        # A sequence of their own, so that callbacks that only look on change no result.
        self._random = GlobalRandomState(generator(run.config.seed, "callbacks", run.learner.steps))
        self._call("on_start")

    def on_episodes(self, actor: int, episodes: Iterable[chunk.Episode]) -> None:
        for _, score, length, capped, rank, info in episodes:
            self._call("on_episode", Episode(score, length, capped, rank, actor, dict(info)))

    def on_update(self, metrics: Mapping[str, float]) -> None:
        self._call("on_update", metrics)

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self._call("on_evaluation", evaluation)

    def on_checkpoint(self) -> None:
        self._call("on_checkpoint")

    def on_end(self, finished: bool) -> None:
        self._call("on_end", finished)

    def _call(self, hook: str, *arguments: object) -> None:
        """Call one method of every callback, and log what they have asked to."""
        if hook not in self._overridden:
            return
        for callback in self._callbacks:
            try:
                with self._random:
                    result = getattr(callback, hook)(self._training, *arguments)
                if isinstance(result, bool | np.bool_):
                    raise RbiError(
                        f"{type(callback).__name__}.{hook} returned {result}, which has no effect. "
                        "Return nothing, and call training.stop() to stop the run."
                    )
            except Exception as error:
                self.error = self.error or error
                self._callbacks = [one for one in self._callbacks if one is not callback]
                self._requests.stop_reason = "an error in a callback"
        for name, value in self._requests.metrics:
            if hook in _FREQUENT_HOOKS:
                self._run.metrics_logger.add_metrics({name: value})
            else:
                self._run.metrics_logger.add_single(name, value, self._run.now())
        self._requests.metrics.clear()
        if self._requests.stop_reason:  # Only now, since it starts the time limit for saving.
            self._stop.request(self._requests.stop_reason)


def _checked(callback: object) -> Callback:
    """Return `callback`, or raise RbiError if it is none, or has a method that is never called."""
    if not isinstance(callback, Callback):
        raise RbiError(
            f"{callback!r} is not an instance of a subclass of rbi.Callback. Pass such instances, "
            "as in callbacks=[MyCallback()]."
        )
    for name in dir(type(callback)):
        if name.startswith("on_") and name not in _HOOKS:
            raise RbiError(
                f"{type(callback).__name__}.{name} would never be called. Name it one of "
                f"{', '.join(_HOOKS)}, or something that does not start with on_."
            )
    return callback
