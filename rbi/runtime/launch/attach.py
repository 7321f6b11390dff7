"""Workers for a learner that another command runs."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, Self

from rbi.config.overrides import Override
from rbi.errors import FailedError, RbiError
from rbi.runs.directory import RunDirectory
from rbi.runtime.common.messages import ACTOR, EVALUATOR, Cluster, Failure, Role, Session
from rbi.runtime.system.restarts import no_actors
from rbi.runtime.system.signals import StopRequest
from rbi.runtime.workers.loop import find_session
from rbi.runtime.workers.supervisor import Supervisor

_OWN_KEYS = {"actors.count": 0, "actors.num_envs": 1, "eval.workers": 0}  # With their least values.
_MOST = 4096
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """What to start. The run's config fills in whatever is None."""

    actors: int | None = None
    players: int | None = None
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
        """A launcher sets only its numbers of workers and games, its device and its exploration."""
        own: dict[str, Any] = {}
        exploration = [one for one in overrides if _explores(one)]
        for one in filterfalse(_explores, overrides):
            if one.key == "actors.device":
                own[one.key] = one.value
            elif one.key in _OWN_KEYS:
                own[one.key] = own_number(one, _OWN_KEYS[one.key])
            else:
                message = "%s has no effect: actors take their config from the learner."
                _log.warning(message, one.origin)
        return cls(
            actors=own.get("actors.count"),
            players=own.get("actors.num_envs"),
            device=own.get("actors.device"),
            exploration=exploration,
            evaluators=own.get("eval.workers") if evaluators is None else evaluators,
            first_slot=first_slot,
            patience=patience,
        )


def own_number(given: Override, least: int) -> int | None:
    """None for "auto"."""
    if type(given.value) is int and least <= given.value <= _MOST:
        return given.value
    if given.value != "auto":
        raise RbiError(f"{given.origin}: give a whole number from {least} to {_MOST}.")
    return None


def _explores(override: Override) -> bool:
    """The flags of eladsar/rbi are optional, and stay the learner's."""
    return override.key.startswith("exploration.") and not override.optional


def run_workers(
    find_live: Callable[[], RunDirectory | None], wanted: str, hiring: WorkerOptions
) -> bool:
    """Wait for a live run and work for it. True when it ends, false if a signal came first."""
    with StopRequest() as stop:
        run, session = wait_for_learner(find_live, wanted, hiring.patience, stop) or (None, None)
        if run is None or session is None:
            return False
        _require_workable(session, hiring)
        try:
            with closing(_AttachedPool(run, hiring)) as team:
                return run_until_learner_exits(run, team.poll, hiring.patience, stop)
        except FailedError as error:
            with suppress(RbiError):  # The ramdisk may be full.
                # What fails on a cluster may well work on this machine, or on another cluster.
                if hiring.cluster is None and (found := find_session(run)):
                    found[0].send("reports", Failure(text=str(error)).encode())
            raise


class _AttachedPool:
    """Workers in the numbers that the learner's config gives, which a resume may change."""

    def __init__(self, run: RunDirectory, hiring: WorkerOptions) -> None:
        self._run, self._hiring = run, hiring
        self._terms: tuple[dict[Role, int], float] = ({}, 0)
        self._supervisor = Supervisor(run.path, *self._terms)

    def poll(self) -> None:
        if found := find_session(self._run):
            terms = _counts(found[1], self._hiring), found[1].config["actors.timeout"]
            if terms != self._terms:
                self._supervisor.close()
                self._terms, self._supervisor = terms, Supervisor(self._run.path, *terms)
                actors, evaluators = terms[0].values()
                who = "a relay" if self._hiring.cluster else f"{actors} actor(s)"
                message = "Joining %s with %s, %d evaluation player(s)."
                _log.info(message, self._run.path, who, evaluators)
        self._supervisor.poll()

    def close(self) -> None:
        self._supervisor.close()


def _require_workable(session: Session, hiring: WorkerOptions) -> None:
    """A launcher's own numbers must not be what ends the run."""
    if (hiring.actors or hiring.cluster) and not session.actors:
        raise no_actors(session.game_id)
    if session.is_scored_by_clients:
        raise RbiError("Only thin clients can play this run's game. Use `rbi serve` instead.")
    has_more_players = (hiring.players or 0) > session.config["actors.num_envs"]
    if not (has_more_players or hiring.device or hiring.exploration):
        return
    # These load torch, which a launcher does not otherwise need.
    from rbi.config.config import Config
    from rbi.config.resolve import overridden
    from rbi.envs.games import probe_spaces
    from rbi.runtime.launch.size_checks import require_workable_sizes
    from rbi.runtime.system.devices import find_device

    own = {"actors.num_envs": hiring.players, "actors.device": hiring.device}
    own = {key: value for key, value in own.items() if value is not None}
    config = Config.from_values(session.algorithm, session.game_id, session.config | own)
    config = overridden(config, hiring.exploration)
    find_device(config.run.actors.device)
    spaces = probe_spaces(config.game, config.run.env)
    require_workable_sizes(config, config.build(spaces), spaces)


def _counts(session: Session, hiring: WorkerOptions) -> dict[Role, int]:
    actors = session.actors if hiring.actors is None else hiring.actors
    actor = Role(
        name=ACTOR,
        players=hiring.players,
        device=hiring.device,
        exploration=json.dumps({one.key: one.value for one in hiring.exploration}),
        first_slot=hiring.first_slot,
    )
    counts = {actor.on(hiring.cluster): 1} if hiring.cluster else {actor: actors}
    return counts | {Role(name=EVALUATOR): session.evaluators(hiring.evaluators)}


_LOOK_SECONDS = 0.2
_log = logging.getLogger(__name__)


def wait_for_learner(
    find_live: Callable[[], RunDirectory | None], wanted: str, patience: float, stop: StopRequest
) -> tuple[RunDirectory, Session] | None:
    """None if a signal came first."""
    deadline, told = time.monotonic() + patience, False
    while stop.reason is None:
        run = find_live()
        if run and (found := find_session(run)):
            if run.record().latest.serial:
                raise RbiError(f"{run.path} runs with --serial. Resume it without, to add actors.")
            return run, found[1]
        if run:  # It may take long to load its replay.
            deadline = time.monotonic() + patience
        elif time.monotonic() > deadline:
            raise FailedError(
                f"No learner of {wanted} came in {patience:g} s. Start one with learner.sh, "
                "check --base-dir, or raise --patience."
            )
        if not run and not told:
            _log.info("Waiting up to %g s for a learner of %s.", patience, wanted)
            told = True
        time.sleep(_LOOK_SECONDS)
    return None


def run_until_learner_exits(
    run: RunDirectory,
    poll: Callable[[], None],
    patience: float,
    stop: StopRequest,
    until_finished: bool = False,
) -> bool:
    """True when the run ends, false if a signal came first.

    A learner that was killed is waited for; `until_finished`, so is one that stopped or failed.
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
        time.sleep(_LOOK_SECONDS)
    return False
