"""One launch of a learner: prepare the run, build the learner's parts, train, and clean up."""

import logging
import math
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path

import numpy as np

from rbi.config.overrides import last_value
from rbi.errors import FailedError, MisfitError, RbiError, StoppedError
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters, EvalState
from rbi.runs.record import State
from rbi.runtime.common.global_random import GlobalRandomState
from rbi.runtime.common.messages import ACTOR, EVALUATOR, Role, Session
from rbi.runtime.common.quotas import Quotas
from rbi.runtime.evaluation.worker import EvaluatorWorker
from rbi.runtime.launch.console import (
    announce_finish,
    announce_start,
    announce_stop,
    how_to_add_actors,
    how_to_resume,
)
from rbi.runtime.launch.initial_weights import load_initial_weights
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.run_plan import PreparedRun, prepare_run
from rbi.runtime.launch.setup import takes_experience
from rbi.runtime.learner.autoscaler import ActorAutoscaler
from rbi.runtime.learner.channel import LearnerChannel
from rbi.runtime.learner.checkpointer import Checkpointer
from rbi.runtime.learner.eval_scheduler import EvalScheduler
from rbi.runtime.learner.hooks import Hooks, LiveRun
from rbi.runtime.learner.inline_evaluator import (
    CLIENTS,
    ClientScoreEvaluator,
    InlineEvaluator,
    LearnerEvaluator,
)
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.loop import LearnerLoop
from rbi.runtime.learner.memory_guard import ReplayMemoryGuard
from rbi.runtime.learner.monitor import Monitor
from rbi.runtime.learner.opponent_pool import OpponentPool
from rbi.runtime.metrics.logger import MetricsLogger
from rbi.runtime.system import devices
from rbi.runtime.system.log_handlers import messages_to_file
from rbi.runtime.system.orphans import end_orphans, marking_children
from rbi.runtime.system.signals import StopRequest
from rbi.runtime.system.watchdog import StopInterrupt, Watchdog
from rbi.runtime.workers.serial import SerialPool, WorkerPool
from rbi.runtime.workers.supervisor import Supervisor
from rbi.store.location import remove_dead_stores, stores_root
from rbi.store.store import Store

_EVALUATION_BACKLOG = 4
"""Evaluations that may wait for the evaluator processes before the learner pauses to help."""
_log = logging.getLogger(__name__)


def launch(options: LaunchOptions, stop: StopRequest, hooks: Hooks) -> RunDirectory:
    """Train until the run finishes or is stopped, and return it. Its state says which happened.

    The caller has entered `stop`. If training fails, that is recorded in the run and raised.
    """
    minutes = math.inf if options.max_minutes is None else options.max_minutes
    deadline = time.monotonic() + 60 * minutes
    with ExitStack() as stack:
        # Before the user's files are imported, since they may sample as they are.
        seed = last_value(options.overrides, "seed", None)
        is_given = isinstance(seed, int) and seed >= 0
        stack.enter_context(GlobalRandomState(np.random.default_rng(seed if is_given else None)))
        watchdog = stack.enter_context(Watchdog(stop))
        root = stores_root(options.store_dir)
        try:
            # A run survives a kill at any moment of its start, so it survives an interrupt too.
            with watchdog.guard():
                remove_dead_stores(root)
                end_orphans(root)
                stack.enter_context(marking_children(root))
                prepared = stack.enter_context(prepare_run(options))
        except StopInterrupt:
            raise StoppedError(f"Stopped by {stop.reason} before training began.") from None
        run = prepared.directory
        stack.enter_context(messages_to_file(run.text_log, lambda: not run.was_taken))
        try:
            with ExitStack() as parts:
                with watchdog.guard():
                    loop = _assemble(prepared, options, stop, hooks, watchdog, deadline, parts)
                live = prepared.config, run, loop.learner, loop.metrics_logger
                hooks.on_start(LiveRun(*live, loop.now))
                finished = loop.run()
            _record_end(prepared, options, loop, finished)
        except StopInterrupt:
            run.set_state("stopped")
            _log.info("Stopped by %s before training began.", stop.reason)
            _log.info("%s", how_to_resume(prepared, options))
        except MisfitError as error:
            prepared.undo()
            raise RbiError(
                f"The checkpoint of {run.path} does not fit the code or the environment, which "
                f"now has {prepared.spaces.shapes}. The run is unchanged.\n{error}"
            ) from error
        except BaseException as error:
            _record_failure(prepared, options, error)
            raise
    return run


def _record_failure(prepared: PreparedRun, options: LaunchOptions, error: BaseException) -> None:
    """Record an error in the run, and raise a plainer one in its place if there is one."""
    run = prepared.directory
    _log.debug("The launch ended with an error.", exc_info=True)
    was_moved = run.change(lambda: run.was_moved)  # It raises if the run is gone or taken over.
    if was_moved and isinstance(error, FileNotFoundError):
        error = RbiError(f"The run was moved to {run.path} as it started.")
    state: State = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
    with suppress(RbiError, OSError):
        run.set_state(state, str(error) or None)
    if isinstance(error, RbiError):
        raise FailedError(f"{error}\n{how_to_resume(prepared, options)}") from error


def _assemble(
    prepared: PreparedRun,
    options: LaunchOptions,
    stop: StopRequest,
    hooks: Hooks,
    watchdog: Watchdog,
    deadline: float,
    parts: ExitStack,
) -> LearnerLoop:
    """Start the workers and build the learner's loop. `parts` closes whatever needs closing."""
    run, config, settings = prepared.directory, prepared.config, prepared.settings
    algorithm, hardware = prepared.algorithm, prepared.hardware
    session = Session(
        algorithm=config.algorithm,
        game_id=config.game,
        config=config.values(),
        actors=prepared.allocation.first_actors,
        launch=len(prepared.record.launches) - 1,
        needs_caller=prepared.needs_caller,
    )
    store = Store(Path(prepared.record.latest.store))
    parts.callback(store.remove)
    timeout = settings.actors.timeout
    pool = parts.enter_context(_start_pool(prepared, options, session, watchdog))

    parts.enter_context(devices.torch_threads(prepared.threads))
    devices.keep_freed_memory()
    learner = Learner(config, algorithm, hardware, prepared.data, options.workers == "serial")
    parts.enter_context(closing(learner))
    checkpointer = Checkpointer(run, session.launch, learner, settings.checkpoint.replay)
    manifest = checkpointer.restore(prepared.checkpoint) if prepared.checkpoint else None
    load_initial_weights(prepared, learner.trainer)
    if manifest is None:
        learner.add_data()
        manifest = checkpointer.save(Counters(0, 0, 0.0), EvalState(), {})
    announce_start(prepared, learner)

    actions = prepared.spaces.actions
    metrics_logger = MetricsLogger(
        run, settings.log, settings.env.info_keys, actions, manifest.moment
    )
    parts.enter_context(watchdog.closing(metrics_logger, timeout))
    evaluations = EvalScheduler(
        manifest.evaluations,
        settings,
        [CLIENTS] if session.is_scored_by_clients else algorithm.eval_modes,
        store,
        metrics_logger,
        options.on_evaluation,
        OpponentPool(settings.self_play, manifest.evaluations, run, config.seed)
        if settings.self_play.enabled
        else None,
    )
    evaluations.drop_damaged(run)
    has_evaluators = options.workers != "serial" and session.evaluators() > 0
    on_policy = algorithm.batch_spec.on_policy
    quotas = Quotas(algorithm.batch_spec, timed=options.workers != "serial") if on_policy else None
    inline_evaluator: LearnerEvaluator = InlineEvaluator(
        EvaluatorWorker(store, session, run), watchdog, timeout
    )
    if session.is_scored_by_clients:
        inline_evaluator = ClientScoreEvaluator(store, metrics_logger, settings.eval.episodes)
    starts_local_actors = options.workers == "own" and options.cluster is None
    supervisor = pool if isinstance(pool, Supervisor) and starts_local_actors else None
    advice = how_to_add_actors(run, session, options) if takes_experience(algorithm) else None
    memory_guard = None
    if learner.source.replay:
        memory_guard = ReplayMemoryGuard(
            learner.source.replay, run.replay if settings.checkpoint.replay else None
        )
    return LearnerLoop(
        settings=settings,
        learner=learner,
        store=store,
        channel=LearnerChannel(store, session),
        quotas=quotas,
        metrics_logger=metrics_logger,
        evaluations=evaluations,
        inline_evaluator=parts.enter_context(watchdog.closing(inline_evaluator, timeout)),
        backlog=_EVALUATION_BACKLOG if has_evaluators else 0,
        checkpointer=checkpointer,
        pool=pool,
        stop=stop,
        deadline=deadline,
        monitor=Monitor(learner, evaluations.eval_state, store, options.on_status, advice),
        memory_guard=memory_guard,
        autoscaler=None
        if options.workers == "serial" or not prepared.allocation.has_actors
        else ActorAutoscaler(prepared.allocation, store, supervisor),
        run_directory=run,
        hooks=hooks,
    )


def _start_pool(
    prepared: PreparedRun, options: LaunchOptions, session: Session, watchdog: Watchdog
) -> AbstractContextManager[WorkerPool]:
    """Start the workers: in this process, as child processes, or none if another command does."""
    settings = prepared.settings
    if options.workers == "serial":
        count = min(1, session.actors) if settings.actors.count == "auto" else session.actors
        pool = SerialPool(
            Path(prepared.record.latest.store), count, watchdog, settings.actors.timeout
        )
        return watchdog.closing(pool, settings.actors.timeout)
    actor = Role(name=ACTOR)
    counts = {actor.on(options.cluster): 1} if options.cluster else {actor: session.actors}
    counts[Role(name=EVALUATOR)] = session.evaluators()
    if options.workers == "outside":
        counts = {}
    path, timeout = prepared.directory.path, settings.actors.timeout
    return closing(Supervisor(path, counts, timeout, prepared.handover))


def _record_end(
    prepared: PreparedRun, options: LaunchOptions, loop: LearnerLoop, finished: bool
) -> None:
    """Record and announce that the run has finished or was stopped."""
    if finished:
        from rbi.runs.dataframes import write_dataframes  # Pandas is slow to import.

        prepared.directory.change(lambda: write_dataframes(prepared.directory))
        prepared.directory.set_state("finished")
        announce_finish(prepared, loop.learner, loop.evaluations.eval_state.last)
    else:
        prepared.directory.set_state("stopped")
        announce_stop(prepared, options, loop.learner, loop.stop.reason)
