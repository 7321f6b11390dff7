"""One launch of a learner: its parts put together, run, and cleared away."""

import logging
import math
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path

from rbi.errors import FailedError, RbiError, StoppedError
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters, EvalState
from rbi.runtime.common.messages import ACTOR, EVALUATOR, Role, Session
from rbi.runtime.common.quotas import Quotas
from rbi.runtime.common.weights import to_tensors
from rbi.runtime.evaluation.worker import EvaluatorWorker
from rbi.runtime.launch.console import (
    announce_finish,
    announce_start,
    announce_stop,
    how_to_add_actors,
    how_to_resume,
)
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.run_plan import PreparedRun, make_plan
from rbi.runtime.launch.run_selector import RunSelector
from rbi.runtime.learner.autoscaler import ActorAutoscaler
from rbi.runtime.learner.batch_sources import ReplaySource
from rbi.runtime.learner.channel import LearnerChannel
from rbi.runtime.learner.checkpointer import Checkpointer
from rbi.runtime.learner.eval_scheduler import EvalScheduler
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
from rbi.runtime.metrics.logger import MetricsLogger
from rbi.runtime.system import devices
from rbi.runtime.system.log_handlers import messages_to_file
from rbi.runtime.system.signals import StopRequest
from rbi.runtime.system.watchdog import StopInterrupt, Watchdog
from rbi.runtime.workers.serial import SerialPool, WorkerPool
from rbi.runtime.workers.supervisor import Supervisor
from rbi.store.store import Store

_EVALUATION_BACKLOG = 4
_log = logging.getLogger(__name__)


def launch(
    target: RunSelector | RunDirectory, request: LaunchOptions, stop: StopRequest
) -> RunDirectory:
    """Train until the run finishes or is stopped; its state says which. A failure is raised.

    The caller has entered `stop`.
    """
    minutes = math.inf if request.max_minutes is None else request.max_minutes
    deadline = time.monotonic() + 60 * minutes
    with ExitStack() as held:
        watchdog = held.enter_context(Watchdog(stop))
        try:
            with watchdog.guard():  # A run survives a kill at any moment of its start, so this too.
                plan = held.enter_context(make_plan(target, request))
        except StopInterrupt:
            raise StoppedError(f"Stopped by {stop.reason} before training began.") from None
        held.enter_context(messages_to_file(plan.run.text_log))
        try:
            with ExitStack() as parts:
                with watchdog.guard():
                    training = _assemble(plan, request, stop, watchdog, deadline, parts)
                finished = training.run()
            _conclude(plan, request, training, finished)
        except StopInterrupt:
            plan.run.set_state("stopped")
            _log.info("Stopped by %s before training began.", stop.reason)
            _log.info("%s", how_to_resume(plan.run, request))
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            _log.debug("The launch ended with an error.", exc_info=True)
            with suppress(RbiError, OSError):
                plan.run.set_state("stopped" if interrupted else "failed", str(error) or None)
            if isinstance(error, RbiError):
                raise FailedError(f"{error}\n{how_to_resume(plan.run, request)}") from error
            raise
    return plan.run


def _assemble(
    plan: PreparedRun,
    request: LaunchOptions,
    stop: StopRequest,
    watchdog: Watchdog,
    deadline: float,
    parts: ExitStack,
) -> LearnerLoop:
    run, config, algorithm = plan.run, plan.setup.config, plan.setup.algorithm
    settings, hardware = config.run, plan.setup.hardware
    session = Session(
        algorithm=config.algorithm,
        game_id=config.game,
        config=config.values(),
        actors=plan.setup.allocation.first_actors,
        launch=len(plan.record.launches) - 1,
    )
    store = Store(Path(plan.record.latest.store))
    parts.callback(store.remove)
    timeout = settings.actors.timeout
    pool = parts.enter_context(_start_pool(plan, request, session, watchdog))

    parts.enter_context(devices.torch_threads(plan.setup.threads))
    devices.keep_freed_memory()
    learner = parts.enter_context(closing(Learner(config, algorithm, hardware)))
    checkpointer = Checkpointer(run, session.launch, learner, settings.checkpoint.replay)
    manifest = checkpointer.restore(plan.checkpoint) if plan.checkpoint else None
    if plan.weights:
        learner.trainer.load_weights(to_tensors(plan.weights.arrays))
    manifest = manifest or checkpointer.save(Counters(0, 0, 0.0), EvalState(), {})
    announce_start(plan, learner)

    actions = plan.setup.spaces.actions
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
        request.on_evaluation,
    )
    evaluations.drop_unplayable(run)
    has_players = request.workers != "serial" and session.evaluators() > 0
    is_fresh = algorithm.batch_spec.on_policy
    quotas = Quotas(algorithm.batch_spec, timed=request.workers != "serial") if is_fresh else None
    inline_evaluator: LearnerEvaluator = InlineEvaluator(
        EvaluatorWorker(store, session, run), watchdog, timeout
    )
    if session.is_scored_by_clients:
        inline_evaluator = ClientScoreEvaluator(store, metrics_logger, settings.eval.episodes)
    hires = request.workers == "own" and request.cluster is None
    own = pool if isinstance(pool, Supervisor) and hires else None
    advice = how_to_add_actors(run, session, request)
    memory_guard = None
    if isinstance(learner.source, ReplaySource):
        memory_guard = ReplayMemoryGuard(
            learner.source.replay, run.replay if settings.checkpoint.replay else None
        )
    return LearnerLoop(
        settings=settings,
        learner=learner,
        store=store,
        exchange=LearnerChannel(store, session, learner, settings.learner.publish_every, quotas),
        metrics_logger=metrics_logger,
        evaluations=evaluations,
        inline_evaluator=parts.enter_context(watchdog.closing(inline_evaluator, timeout)),
        backlog=_EVALUATION_BACKLOG if has_players else 0,
        checkpointer=checkpointer,
        pool=pool,
        stop=stop,
        deadline=deadline,
        monitor=Monitor(learner, evaluations.eval_state, store, request.show, advice),
        memory_guard=memory_guard,
        autoscaler=None
        if request.workers == "serial" or not plan.setup.allocation.has_actors
        else ActorAutoscaler(plan.setup.allocation, store, own),
        run_directory=run,
    )


def _start_pool(
    plan: PreparedRun, request: LaunchOptions, session: Session, watchdog: Watchdog
) -> AbstractContextManager[WorkerPool]:
    settings = plan.setup.config.run
    if request.workers == "serial":
        count = min(1, session.actors) if settings.actors.count == "auto" else session.actors
        pool = SerialPool(Path(plan.record.latest.store), count, watchdog, settings.actors.timeout)
        return watchdog.closing(pool, settings.actors.timeout)
    actor = Role(name=ACTOR)
    counts = {actor.on(request.cluster): 1} if request.cluster else {actor: session.actors}
    counts[Role(name=EVALUATOR)] = session.evaluators()
    own = counts if request.workers == "own" else {}
    return closing(Supervisor(plan.run.path, own, settings.actors.timeout))


def _conclude(
    plan: PreparedRun, request: LaunchOptions, training: LearnerLoop, finished: bool
) -> None:
    if finished:
        from rbi.runs.dataframes import write_dataframes  # Pandas is slow to import.

        write_dataframes(plan.run)
        plan.run.set_state("finished")
        announce_finish(plan, training.learner, training.evaluations.eval_state.last)
    else:
        plan.run.set_state("stopped")
        announce_stop(plan, request, training.learner, training.stop.reason)
