"""What a learner says when it starts and when it ends."""

import logging
import shlex

from rbi.interfaces import OUTSIDE
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import EvalSnapshot
from rbi.runtime.common.messages import Session
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.run_plan import PreparedRun
from rbi.runtime.learner.inline_evaluator import CLIENTS
from rbi.runtime.learner.learner import Learner

_log = logging.getLogger(__name__)


def announce_start(plan: PreparedRun, learner: Learner) -> None:
    config, record = plan.setup.config, plan.record
    _log.info("Experiment %d of %s: %s", record.experiment, record.identity, plan.run.path)
    length = (
        f"{config.run.updates:,} updates" if config.run.updates else f"{config.run.steps:,} steps"
    )
    hardware = record.latest.hardware
    _log.info("Preset %s, seed %d, %s, on %s.", config.preset, config.seed, length, hardware)
    if plan.checkpoint:
        replay = sum(held.steps for held in learner.source.chunks)
        with_replay = f", with {replay:,} steps of replay" if replay else ""
        _log.info("Resumed at %s steps%s.", f"{learner.steps:,}", with_replay)
    if plan.weights:
        _log.info("Training goes on from weights of step %s.", f"{plan.weights.values['steps']:,}")
    for key, (old, new) in record.latest.changes.items():
        _log.info("Changed %s from %s to %s.", key, old, new)
    if learner.is_finished:
        _log.info("The run has reached its length. To extend it, give a higher --steps.")
    elif config.run.steps <= (warmup := learner.source.warmup):
        _log.warning(
            "The run ends before its warm-up of %s steps does, so it will learn nothing. "
            "Raise --steps, or lower replay.warmup.",
            f"{warmup:,}",
        )


def announce_finish(plan: PreparedRun, learner: Learner, last: EvalSnapshot | None) -> None:
    settings, steps = plan.setup.config.run, f"{learner.steps:,}"
    if not learner.updates and settings.steps > learner.source.warmup:
        _log.warning("The run ended before its first update, so it has learnt nothing.")
    if last is None:
        score = "No episode has ended, so there is no score."
    elif CLIENTS in last.means:
        score = f"Score: {last.score:.1f} in the clients' latest episodes, exploration included."
    else:
        score = f"Score: {last.score:.1f} over {settings.eval.episodes} episodes."
    _log.info("Finished at %s steps. %s", steps, score)
    _log.info("Results: %s", plan.run.path)
    _log.info("To plot it:  rbi plot %s", shlex.quote(str(plan.run.path)))
    if not plan.setup.config.game.startswith(OUTSIDE):
        _log.info("To watch it: rbi play %s --video agent.gif", shlex.quote(str(plan.run.path)))


def announce_stop(
    plan: PreparedRun, request: LaunchOptions, learner: Learner, reason: str | None
) -> None:
    _log.info("Stopped by %s at %s steps, and saved.", reason, f"{learner.steps:,}")
    _log.info("%s", how_to_resume(plan.run, request))


def how_to_resume(run: RunDirectory, request: LaunchOptions) -> str:
    words = ["rbi", "resume", str(run.path)]
    if cluster := request.cluster:
        words += ["--ray", cluster.address]
        words += ["--n-actors", str(cluster.actors)] if cluster.actors else []
    return f"To go on: {shlex.join(words)}"


def how_to_add_actors(run: RunDirectory, session: Session, request: LaunchOptions) -> str | None:
    """None if the run needs no other command."""
    path = shlex.quote(str(run.path))
    if session.game_id.startswith(OUTSIDE):
        return f"Thin clients play this game. Let them in from another shell: rbi serve {path}"
    if request.workers == "outside" and session.actors:
        return f"Start them in another shell: rbi actors {path}"
    return None
