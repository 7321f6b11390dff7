"""One launch of a learner: its parts put together, run, and cleared away."""

import logging
import math
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path

from rbi.errors import FailedError, RbiError, StoppedError
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Moment, Standing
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
from rbi.runtime.launch.request import Request
from rbi.runtime.launch.run_plan import Plan, make_plan
from rbi.runtime.launch.run_selector import Target
from rbi.runtime.learner.autoscaler import Balancer
from rbi.runtime.learner.batch_sources import ReplayFeed
from rbi.runtime.learner.channel import Exchange
from rbi.runtime.learner.checkpointer import Saver
from rbi.runtime.learner.eval_scheduler import Evaluations
from rbi.runtime.learner.inline_evaluator import CLIENTS, OwnPlayer, Player, Scorekeeper
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.loop import Training
from rbi.runtime.learner.memory_guard import Forecast
from rbi.runtime.learner.monitor import Monitor
from rbi.runtime.metrics.logger import Journal
from rbi.runtime.system import devices
from rbi.runtime.system.log_handlers import messages_to_file
from rbi.runtime.system.signals import StopRequest
from rbi.runtime.system.watchdog import Abandoned, Watchdog
from rbi.runtime.workers.serial import Crew, SerialCrew
from rbi.runtime.workers.supervisor import Supervisor
from rbi.store.mailbox import Mailbox

_EVALUATION_BACKLOG = 4
_log = logging.getLogger(__name__)


def launch(target: Target | RunDirectory, request: Request, stop: StopRequest) -> RunDirectory:
    """Train until the run finishes or is stopped; its state says which. A failure is raised.

    The caller has entered `stop`.
    """
    minutes = math.inf if request.max_minutes is None else request.max_minutes
    deadline = time.monotonic() + 60 * minutes
    with ExitStack() as held:
        watchdog = held.enter_context(Watchdog(stop))
        try:
            with watchdog.over():  # A run survives a kill at any moment of its start, so this too.
                plan = held.enter_context(make_plan(target, request))
        except Abandoned:
            raise StoppedError(f"Stopped by {stop.reason} before training began.") from None
        held.enter_context(messages_to_file(plan.run.text_log))
        try:
            with ExitStack() as parts:
                with watchdog.over():
                    training = _assemble(plan, request, stop, watchdog, deadline, parts)
                finished = training.run()
            _conclude(plan, request, training, finished)
        except Abandoned:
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
    plan: Plan,
    request: Request,
    stop: StopRequest,
    watchdog: Watchdog,
    deadline: float,
    parts: ExitStack,
) -> Training:
    run, config, algorithm = plan.run, plan.setup.config, plan.setup.algorithm
    settings, hardware = config.run, plan.setup.hardware
    session = Session(
        algorithm=config.algorithm,
        game_id=config.game,
        config=config.values(),
        actors=plan.setup.division.first_actors,
        launch=len(plan.record.launches) - 1,
    )
    mailbox = Mailbox(Path(plan.record.latest.store))
    parts.callback(mailbox.remove)
    timeout = settings.actors.timeout
    crew = parts.enter_context(_hire_crew(plan, request, session, watchdog))

    parts.enter_context(devices.torch_threads(plan.setup.threads))
    devices.keep_freed_memory()
    learner = parts.enter_context(closing(Learner(config, algorithm, hardware)))
    saver = Saver(run, session.launch, learner, settings.checkpoint.replay)
    manifest = saver.restore(plan.checkpoint) if plan.checkpoint else None
    if plan.weights:
        learner.trainer.load_weights(to_tensors(plan.weights.arrays))
    manifest = manifest or saver.save(Moment(0, 0, 0.0), Standing(), {})
    announce_start(plan, learner)

    actions = plan.setup.spaces.actions
    journal = Journal(run, settings.log, settings.env.info_keys, actions, manifest.moment)
    parts.enter_context(watchdog.closing(journal, timeout))
    evaluations = Evaluations(
        manifest.evaluations,
        settings,
        [CLIENTS] if session.is_scored_by_clients else algorithm.eval_modes,
        mailbox,
        journal,
        request.on_evaluation,
    )
    evaluations.drop_unplayable(run)
    has_players = request.workers != "serial" and session.evaluators() > 0
    is_fresh = algorithm.window.draw == "fresh"
    quotas = Quotas(algorithm.window, timed=request.workers != "serial") if is_fresh else None
    own_player: Player = OwnPlayer(EvaluatorWorker(mailbox, session, run), watchdog, timeout)
    if session.is_scored_by_clients:
        own_player = Scorekeeper(mailbox, journal, settings.eval.episodes)
    hires = request.workers == "own" and request.cluster is None
    own = crew if isinstance(crew, Supervisor) and hires else None
    advice = how_to_add_actors(run, session, request)
    forecast = None
    if isinstance(learner.feed, ReplayFeed):
        forecast = Forecast(learner.feed.replay, run.replay if settings.checkpoint.replay else None)
    return Training(
        settings=settings,
        learner=learner,
        mailbox=mailbox,
        exchange=Exchange(mailbox, session, learner, settings.learner.publish_every, quotas),
        journal=journal,
        evaluations=evaluations,
        own_player=parts.enter_context(watchdog.closing(own_player, timeout)),
        backlog=_EVALUATION_BACKLOG if has_players else 0,
        saver=saver,
        crew=crew,
        stop=stop,
        deadline=deadline,
        monitor=Monitor(learner, evaluations.standing, mailbox, request.show, advice),
        forecast=forecast,
        balancer=None
        if request.workers == "serial" or not plan.setup.division.has_actors
        else Balancer(plan.setup.division, mailbox, own),
        run_directory=run,
    )


def _hire_crew(
    plan: Plan, request: Request, session: Session, watchdog: Watchdog
) -> AbstractContextManager[Crew]:
    settings = plan.setup.config.run
    if request.workers == "serial":
        count = min(1, session.actors) if settings.actors.count == "auto" else session.actors
        crew = SerialCrew(Path(plan.record.latest.store), count, watchdog, settings.actors.timeout)
        return watchdog.closing(crew, settings.actors.timeout)
    actor = Role(name=ACTOR)
    counts = {actor.on(request.cluster): 1} if request.cluster else {actor: session.actors}
    counts[Role(name=EVALUATOR)] = session.evaluators()
    own = counts if request.workers == "own" else {}
    return closing(Supervisor(plan.run.path, own, settings.actors.timeout))


def _conclude(plan: Plan, request: Request, training: Training, finished: bool) -> None:
    if finished:
        from rbi.runs.dataframes import write_dataframes  # Pandas is slow to import.

        write_dataframes(plan.run)
        plan.run.set_state("finished")
        announce_finish(plan, training.learner, training.evaluations.standing.last)
    else:
        plan.run.set_state("stopped")
        announce_stop(plan, request, training.learner, training.stop.reason)
