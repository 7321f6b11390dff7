"""Training from Python. The command line trains through this module too."""

import logging
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium
import torch

from rbi.config.overrides import from_argument
from rbi.errors import RbiError, StoppedError, empty_argument
from rbi.imports import importing
from rbi.runs.directory import RunDirectory
from rbi.runs.run import Evaluation, Run
from rbi.runtime.launch.objects import reference_to
from rbi.runtime.launch.progress import progress_display
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.run_selector import RunSelector
from rbi.runtime.launch.train import launch
from rbi.runtime.learner.hooks import Hooks
from rbi.runtime.metrics.status import Status
from rbi.runtime.system.log_handlers import messages_on_terminal
from rbi.runtime.system.signals import StopRequest
from rbi.tools.callbacks import Callback, CallbackRunner, Training
from rbi.tools.check_env import KEYS, EnvReport, check

PathLike: TypeAlias = str | os.PathLike[str]
_log = logging.getLogger(__name__)


def train(
    algorithm: str | type,
    game: str | Callable[..., Any] | gymnasium.Env[Any, Any] | gymnasium.vector.VectorEnv,
    config: Mapping[str, Any] | PathLike | None = None,
    on_eval: Callable[[Evaluation], object] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    identifier: str = "python",
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    max_minutes: float | None = None,
    serial: bool = False,
    base_dir: PathLike | None = None,
    run_dir: PathLike | None = None,
    store_dir: PathLike | None = None,
    init_from: PathLike | None = None,
    data: PathLike | None = None,
    quiet: bool = False,
    allow_import: bool = False,
) -> Run:
    """Train a new experiment, or resume the one in `run_dir`, as `rbi train` does.

    Args:
        algorithm: Such as "rbi" or "ppo", or a subclass of `rbi.Algorithm`.
        game: A name as on the command line, anything that makes an environment when it is called,
            or an environment, which is copied.
        config: Settings, nested or by dotted key, or a TOML file of them.
        on_eval: Called with each `Evaluation`, in order. If it returns true, the run is saved and
            stops. If it raises, the run is saved and stops, and the exception is passed on.
        callbacks: Instances of subclasses of `rbi.Callback`, which are called in this order.
        quiet: Print nothing but warnings.

    The other arguments are the command's options of the same names. A Ctrl-C saves the run, and
    then raises KeyboardInterrupt.

    Raises:
        RbiError: The input is wrong, or the run failed.
    """
    if source := importing.get():
        raise RbiError(
            f"{source} calls rbi.train when it is imported, and every actor imports it for what "
            'it defines. Put that call under `if __name__ == "__main__":`.'
        )
    places = {"base_dir": base_dir, "run_dir": run_dir, "store_dir": store_dir}
    for name, place in (places | {"init_from": init_from, "data": data}).items():
        if place == "":
            raise empty_argument(name)
    named = {"preset": preset, "steps": steps, "seed": seed, "data.path": data}
    given = {key: value for key, value in named.items() if value is not None}
    overrides = [*from_argument(config), *from_argument(given)]
    algorithm, game = reference_to(algorithm), reference_to(game)
    selector = RunSelector(algorithm, identifier, game, "new", _path(base_dir), _path(run_dir))
    if not isinstance(callbacks, Sequence):
        raise RbiError("callbacks takes a list, as in callbacks=[MyCallback()].")
    stop = StopRequest()
    runner = CallbackRunner([*callbacks, _OnEval(on_eval, stop)] if on_eval else callbacks, stop)
    options = LaunchOptions(
        run=selector,
        overrides=overrides,
        workers="serial" if serial else "own",
        store_dir=_path(store_dir),
        max_minutes=max_minutes,
        init_from=None if init_from is None else os.fspath(init_from),
        base_dir=_path(base_dir),
        allow_import=allow_import,
        on_evaluation=runner.on_evaluation,
    )
    # With too old a driver, torch counts GPUs whose random state it can't read.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    with torch.random.fork_rng(gpus), messages_on_terminal(quiet):
        try:
            with stop:
                run = Run(run_learner(options, stop, quiet, runner).path)
        except StoppedError:
            _pass_on_signal(stop)
            raise
    if runner.error:
        raise runner.error
    _pass_on_signal(stop)
    return run


def check_env(
    game: str | Callable[..., Any] | gymnasium.Env[Any, Any] | gymnasium.vector.VectorEnv,
    config: Mapping[str, Any] | PathLike | None = None,
    *,
    episodes: int = 3,
    max_steps: int = 1000,
) -> EnvReport:
    """Play a few random episodes, and report what rbi will see, as `rbi check-env` does.

    Args:
        game: Anything that `train` takes as its game.
        config: `env.*` and `network.*` settings, nested or by dotted key, or a TOML file.
        episodes: How many episodes to play.
        max_steps: An episode is stopped after this many steps.

    Returns:
        The report. Print it, or read its fields.

    Raises:
        RbiError: rbi can't train on the environment. The message says why.
    """
    overrides = from_argument(config)
    if isinstance(config, str | os.PathLike):
        overrides = [one for one in overrides if one.key.startswith(KEYS)]
    return check(reference_to(game), overrides, episodes, max_steps)


def run_learner(
    options: LaunchOptions, stop: StopRequest, quiet: bool = False, hooks: Hooks | None = None
) -> RunDirectory:
    """Train until the run finishes or is stopped, and show its progress unless `quiet`.

    This is what `train` and the commands train, resume, learner and offline have in common. The
    caller has entered `stop`.
    """
    hooks = hooks or Hooks()
    if quiet:
        return launch(options, stop, hooks)
    with progress_display() as display:

        def on_status(status: Status) -> None:
            options.on_status(status)
            display(status)

        return launch(replace(options, on_status=on_status), stop, hooks)


class _OnEval(Callback):
    """The argument `on_eval` of `train`, as a callback."""

    def __init__(self, on_eval: Callable[[Evaluation], object], stop: StopRequest) -> None:
        self._on_eval, self._stop = on_eval, stop

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        if self._stop.reason is None and self._on_eval(evaluation):
            self._stop.request("on_eval")


def _pass_on_signal(stop: StopRequest) -> None:
    """Raise the signal that stopped the run once more, now for the caller's own handler."""
    if stop.reason and stop.reason in signal.Signals.__members__:
        signal.raise_signal(signal.Signals[stop.reason])


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
