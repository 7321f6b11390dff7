"""`rbi actors`: start actors and evaluators for a learner that another command runs."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rbi.config.overrides import Override
from rbi.errors import FailedError, RbiError
from rbi.runs.directory import RunDirectory
from rbi.runtime.common.messages import ACTOR, EVALUATOR, Cluster, Failure, Role, Session
from rbi.runtime.system.orphans import marking_children
from rbi.runtime.system.restarts import no_actors
from rbi.runtime.system.signals import StopRequest
from rbi.runtime.workers.loop import find_session
from rbi.runtime.workers.supervisor import Supervisor

_COUNT_KEYS = {"actors.count": 0, "actors.num_envs": 1, "eval.workers": 0}
"""The counts that `rbi actors` may set for itself, each with its minimum."""
_MAX_COUNT = 4096
_POLL_SECONDS = 0.2
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """The workers that `rbi actors` was asked to start. The run's config fills in each None."""

    actors: int | None = None
    num_envs: int | None = None
    device: str | None = None
    exploration: Sequence[Override] = ()
    evaluators: int | None = None
    first_slot: int = 0
    cluster: Cluster | None = None
    patience: float
    """Seconds to wait for a learner, at the start and after one dies."""

    @classmethod
    def from_overrides(
        cls, overrides: Sequence[Override], evaluators: int | None, first_slot: int, patience: float
    ) -> Self:
        """Take the worker counts, `actors.num_envs`, the device and the exploration settings.

        Any other override is ignored with a warning.
        """
        own: dict[str, Any] = {}
        exploration = []
        for one in overrides:
            # The flags of eladsar/rbi, which are the optional overrides, are meant for the learner.
            if one.key.startswith("exploration.") and not one.optional:
                exploration.append(one)
            elif one.key == "actors.device":
                own[one.key] = one.value
            elif one.key in _COUNT_KEYS:
                own[one.key] = checked_count(one, _COUNT_KEYS[one.key])
            else:
                message = "%s has no effect: actors take their config from the learner."
                _log.warning(message, one.origin)
        return cls(
            actors=own.get("actors.count"),
            num_envs=own.get("actors.num_envs"),
            device=own.get("actors.device"),
            exploration=exploration,
            evaluators=own.get("eval.workers") if evaluators is None else evaluators,
            first_slot=first_slot,
            patience=patience,
        )


def checked_count(given: Override, minimum: int) -> int | None:
    """Return an override's value as a checked count, or None if it is "auto"."""
    if type(given.value) is int and minimum <= given.value <= _MAX_COUNT:
        return given.value
    if given.value != "auto":
        raise RbiError(f"{given.origin}: give a whole number from {minimum} to {_MAX_COUNT}.")
    return None


def run_workers(
    find_live: Callable[[], RunDirectory | None], wanted: str, options: WorkerOptions
) -> bool:
    """Wait for a live run, and keep workers running for it until it ends.

    `find_live` returns the run once it has a learner, and `wanted` names it in messages. Returns
    True when the run has ended, and False if a signal came first.
    """
    with StopRequest() as stop:
        if (live := wait_for_learner(find_live, wanted, options.patience, stop)) is None:
            return False
        run, session = live
        _require_workable(session, options)
        try:
            root = Path(run.record().latest.store).parent
            with marking_children(root), closing(_AttachedPool(run, options)) as pool:
                return run_until_learner_exits(run, pool.poll, options.patience, stop)
        except FailedError as error:
            with suppress(RbiError):  # The ramdisk may be full.
                # What fails on a cluster may well work on this machine, or on another cluster.
                if options.cluster is None and (found := find_session(run)):
                    found[0].send("reports", Failure(text=str(error)).encode())
            raise


class _AttachedPool:
    """Workers in the numbers that the learner's config gives, which a resume may change."""

    def __init__(self, run: RunDirectory, options: WorkerOptions) -> None:
        self._run, self._options = run, options
        self._counts: dict[Role, int] = {}
        self._timeout = 0.0
        self._supervisor = Supervisor(run.path, self._counts, self._timeout)

    def poll(self) -> None:
        """Restart workers that have died, or all of them if the learner's config has changed."""
        if found := find_session(self._run):
            _, session = found
            counts, timeout = (
                _worker_counts(session, self._options),
                session.config["actors.timeout"],
            )
            if (counts, timeout) != (self._counts, self._timeout):
                self._supervisor.close()
                self._counts, self._timeout = counts, timeout
                self._supervisor = Supervisor(self._run.path, counts, timeout)
                actors, evaluators = counts.values()
                who = "a relay" if self._options.cluster else f"{actors} actor(s)"
                message = "Joining %s with %s, %d evaluator(s)."
                _log.info(message, self._run.path, who, evaluators)
        self._supervisor.poll()

    def close(self) -> None:
        self._supervisor.close()


def _require_workable(session: Session, options: WorkerOptions) -> None:
    """Raise RbiError if these options can't work, before a failing worker would end the run."""
    if (options.actors or options.cluster) and not session.actors:
        raise no_actors(session.game_id)
    if session.is_scored_by_clients:
        raise RbiError(
            "Only thin clients can step this run's environment. Use `rbi serve` instead."
        )
    if session.needs_caller:
        raise RbiError(
            "This run uses an object or a Gymnasium id that only its own Python process has, so "
            "no other command can add actors. Give rbi.train a higher actors.count, or train on "
            "a class or function that is defined at the top of a module."
        )
    has_more_envs = (options.num_envs or 0) > session.config["actors.num_envs"]
    if not (has_more_envs or options.device or options.exploration):
        return
    # These load torch, which `rbi actors` does not otherwise need.
    from rbi.config.config import Config
    from rbi.config.resolve import overridden
    from rbi.envs.games import probe_spaces
    from rbi.runtime.launch.size_checks import require_workable_sizes
    from rbi.runtime.system.devices import find_device

    own = {"actors.num_envs": options.num_envs, "actors.device": options.device}
    own = {key: value for key, value in own.items() if value is not None}
    config = Config.from_values(session.algorithm, session.game_id, session.config | own)
    config = overridden(config, options.exploration)
    find_device(config.run.actors.device)
    spaces = probe_spaces(config.game, config.run.env)
    require_workable_sizes(config, config.build(spaces), spaces)


def _worker_counts(session: Session, options: WorkerOptions) -> dict[Role, int]:
    """Return how many workers of each role to start: actors (or one relay), then evaluators."""
    actors = session.actors if options.actors is None else options.actors
    actor = Role(
        name=ACTOR,
        num_envs=options.num_envs,
        device=options.device,
        exploration=json.dumps({one.key: one.value for one in options.exploration}),
        first_slot=options.first_slot,
    )
    counts = {actor.on(options.cluster): 1} if options.cluster else {actor: actors}
    return counts | {Role(name=EVALUATOR): session.evaluators(options.evaluators)}


def wait_for_learner(
    find_live: Callable[[], RunDirectory | None], wanted: str, patience: float, stop: StopRequest
) -> tuple[RunDirectory, Session] | None:
    """Wait until a learner is ready, and return its run and session; None if a signal came first.

    Raises FailedError if no learner has started after `patience` seconds.
    """
    deadline, has_logged = time.monotonic() + patience, False
    while stop.reason is None:
        run = find_live()
        if run and (found := find_session(run)):
            if run.record().latest.serial:
                raise RbiError(f"{run.path} runs with --serial. Resume it without, to add actors.")
            return run, found[1]
        if run:  # It may take long to load its replay buffer.
            deadline = time.monotonic() + patience
        elif time.monotonic() > deadline:
            raise FailedError(
                f"No learner of {wanted} came in {patience:g} s. Start one with learner.sh, "
                "check --base-dir, or raise --patience."
            )
        if not run and not has_logged:
            _log.info("Waiting up to %g s for a learner of %s.", patience, wanted)
            has_logged = True
        time.sleep(_POLL_SECONDS)
    return None


def run_until_learner_exits(
    run: RunDirectory,
    poll: Callable[[], None],
    patience: float,
    stop: StopRequest,
    until_finished: bool = False,
) -> bool:
    """Call `poll` while the run has a learner. Return True at its end, or False after a signal.

    A learner that was killed is given `patience` seconds to be resumed. With `until_finished`, so
    is one that has stopped or failed.
    """
    lost_at: float | None = None
    while stop.reason is None:
        state = run.state
        is_awaited = state == "killed" or (until_finished and state != "finished")
        if state == "running":
            lost_at = None
            poll()
        elif state == "failed" and not is_awaited:
            raise FailedError(f"The learner failed: {run.record().error}")
        elif not is_awaited:
            _log.info("The run has %s.", state)
            return True
        elif lost_at is None:
            lost_at = time.monotonic()
            _log.warning("The learner is gone. Waiting up to %g s for it to be resumed.", patience)
        elif time.monotonic() > lost_at + patience:
            raise FailedError(
                f"The learner was not resumed in {patience:g} s. To wait longer, raise --patience."
            )
        time.sleep(_POLL_SECONDS)
    return False
