"""The messages that a learner prints when it starts and when it ends."""

import logging
import shlex

from rbi.errors import option
from rbi.interfaces import OUTSIDE
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import EvalSnapshot
from rbi.runtime.common.messages import Session
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.run_plan import PreparedRun
from rbi.runtime.launch.setup import takes_experience
from rbi.runtime.learner.inline_evaluator import CLIENTS
from rbi.runtime.learner.learner import Learner
from rbi.text import as_score

_NOT_STORED = "The run stores no copy of your objects, so commands such as `rbi resume` lack them."
_log = logging.getLogger(__name__)


def announce_start(run: PreparedRun, learner: Learner) -> None:
    """Log which run this is, where it starts from, and which settings have changed."""
    settings, record = run.settings, run.record
    _log.info("Experiment %d of %s: %s", record.experiment, record.identity, run.directory.path)
    length = f"{settings.updates:,} updates" if settings.updates else f"{settings.steps:,} steps"
    hardware = record.latest.hardware
    _log.info("Preset %s, seed %d, %s, on %s.", run.config.preset, settings.seed, length, hardware)
    if run.checkpoint:
        replay = sum(chunk.steps for chunk in learner.source.chunks)
        with_replay = f", with {replay:,} steps of replay" if replay else ""
        _log.info("Resumed at %s steps%s.", f"{learner.steps:,}", with_replay)
    if run.initial:
        step = run.initial.weights.values["steps"]
        _log.info("Training continues from the weights of step %s.", f"{step:,}")
        for note in run.initial.notes:
            _log.info("%s", note)
    for key, (old, new) in record.latest.changes.items():
        _log.info("Changed %s from %s to %s.", key, old, new)
    if (code := record.latest.code) and code.changed:
        _log.warning(
            "The code has changed since the last launch, in %s. The run goes on with the new code, "
            "and is not pooled with runs of either version. %s has a copy of each.",
            ", ".join(code.changed),
            run.directory.code,
        )
    if learner.is_finished:
        _log.info(f"The run has reached its length. To extend it, raise {option('steps')}.")
    elif settings.steps <= (warmup := learner.source.warmup):
        _log.warning(
            "The run ends before its warm-up of %s steps does, so it will learn nothing. "
            f"Raise {option('steps')}, or lower replay.warmup.",
            f"{warmup:,}",
        )


def announce_finish(run: PreparedRun, learner: Learner, last: EvalSnapshot | None) -> None:
    """Log the final score, and the commands that show the results."""
    settings, steps = run.settings, f"{learner.steps:,}"
    if not learner.updates and settings.steps > learner.source.warmup:
        _log.warning("The run ended before its first update, so it has learnt nothing.")
    if last is None and not takes_experience(run.algorithm):
        score = "There is no environment to evaluate on, so there is no score."
    elif last is None:
        score = "No episode has ended, so there is no score."
    elif CLIENTS in last.means:
        score = (
            f"Score: {as_score(last.score)} in the clients' latest episodes, exploration included."
        )
    else:
        score = f"Score: {as_score(last.score)} over {settings.eval.episodes} episodes."
    _log.info("Finished at %s steps. %s", steps, score)
    _log.info("Results: %s", run.directory.path)
    path = shlex.quote(str(run.directory.path))
    _log.info("To plot it:  rbi plot %s", path)
    if run.needs_caller:
        _log.info("To watch it: rbi.watch(%r), in this Python process", str(run.directory.path))
        _log.info("To train on: %s, and more steps. %s", _call_again(run), _NOT_STORED)
    elif not run.config.game.startswith(OUTSIDE):
        _log.info("To watch it: rbi play %s --video agent.gif", path)


def announce_stop(
    run: PreparedRun, options: LaunchOptions, learner: Learner, reason: str | None
) -> None:
    """Log why the run has stopped early, and how to resume it."""
    _log.info("Stopped by %s at %s steps, and saved.", reason, f"{learner.steps:,}")
    _log.info("%s", how_to_resume(run, options))


def _call_again(run: PreparedRun) -> str:
    return f"call rbi.train with the same objects and run_dir={str(run.directory.path)!r}"


def how_to_resume(run: PreparedRun, options: LaunchOptions) -> str:
    """Return a sentence with the command or the call that resumes the run."""
    if run.needs_caller:
        return f"To go on: {_call_again(run)}. {_NOT_STORED}"
    words = ["rbi", "resume", str(run.directory.path)]
    if cluster := options.cluster:
        words += ["--ray", cluster.address]
        words += ["--n-actors", str(cluster.actors)] if cluster.actors else []
    return f"To go on: {shlex.join(words)}"


def how_to_add_actors(run: RunDirectory, session: Session, options: LaunchOptions) -> str | None:
    """Return a sentence with the command that supplies experience, or None if none is needed."""
    path = shlex.quote(str(run.path))
    if session.game_id.startswith(OUTSIDE):
        return f"Thin clients step this environment. Serve them in another shell: rbi serve {path}"
    if options.workers == "outside" and session.actors:
        return f"Start them in another shell: rbi actors {path}"
    return None
