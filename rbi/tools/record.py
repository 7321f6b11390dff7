"""`rbi record`: trained agents play episodes, exploring as actors do, into a data set."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.envs.eval_envs import EvalEnvs, make_eval_envs
from rbi.errors import RbiError
from rbi.experience.episodes import EpisodeWriter, Recorded
from rbi.experience.fields import BEHAVIOUR_LOG_PROB
from rbi.interfaces import ActionSpec, Array, Arrays, Policy, PolicyOutput, Spaces
from rbi.networks.joint_actions import JointActions
from rbi.runs.data_set_writer import DataSetWriter, writing_data_set
from rbi.runs.data_sets import Setting
from rbi.runtime.common.global_random import GlobalRandomState
from rbi.runtime.common.opponents import set_opponents
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.seeds import env_seeds, generator
from rbi.runtime.common.weights import exploring_policy
from rbi.runtime.evaluation.episodes import run_episodes
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.system.devices import torch_threads
from rbi.runtime.system.timers import Every

_MAX_ENVS = 16
_FLUSH_SECONDS = 60.0
_NO_REPEATS = Override("exploration.longest_repeat", 1, "--no-repeats")
_log = logging.getLogger(__name__)


def record(
    sources: Sequence[SavedAgent],
    episodes: int,
    out: Path,
    seed: int,
    overrides: Sequence[Override],
    is_stopped: Callable[[], object],
    repeats: bool = True,
) -> DataSetWriter:
    """Record `episodes` episodes, split evenly among `sources`, and return the closed writer.

    The sources take turns, so the data set is still a mix if `is_stopped` ends the recording early.
    The same call then goes on with it, as it does after a kill.
    """
    if episodes < len(sources):
        raise RbiError(f"{len(sources)} sets of weights need --episodes {len(sources)} or more.")
    configs = [overridden(source.config, overrides) for source in sources]
    if not repeats:
        configs = [overridden(one, [_NO_REPEATS]) if _repeats(one) else one for one in configs]
    elif any(map(_repeats, configs)):
        _log.info("Random actions are repeated. For `rbi estimate`, record with --no-repeats.")
    first, rng = configs[0], generator(seed, "recording")
    count = min(_MAX_ENVS, math.ceil(episodes / len(sources)))
    with (
        GlobalRandomState(rng.spawn(1)[0]),
        closing(make_eval_envs(first.game, count, first.run.env)) as envs,
        torch_threads(1),
    ):
        count, setting = envs.count, _shared_setting(sources, configs, envs.spaces)
        policies = [
            exploring_policy(config, envs.spaces, source.weights, rng)
            for config, source in zip(configs, sources, strict=True)
        ]
        names = [f"{one.source.name} at {one.weights.values['steps']:,} steps" for one in sources]
        asked = str([names, episodes, seed, [config.values() for config in configs]])
        request = hashlib.sha256(asked.encode(errors="replace")).hexdigest()[:16]
        with writing_data_set(out, setting, names, request) as writer:
            if done := len(writer.contents.episodes):
                _log.info("Going on after %s of %s episodes.", f"{done:,}", f"{episodes:,}")
            timer = Every(_FLUSH_SECONDS)
            try:
                for source, ranks in _schedule(episodes, len(sources), count, done, rng):
                    set_opponents(envs, configs[source], policies[source], rng)
                    start = envs.reset(env_seeds(rng, count))
                    for recorded in _record_round(
                        envs, configs[source], policies[source], start, ranks, done, is_stopped
                    ):
                        writer.add(source, recorded)
                        done += 1
                    if is_stopped():
                        break
                    if timer.due():
                        writer.flush()
                        _log.info("Recorded %s of %s episodes.", f"{done:,}", f"{episodes:,}")
            finally:  # An environment's error must not cost the episodes so far.
                writer.flush(is_finished=done == episodes)
    return writer


def _repeats(config: Config) -> bool:
    """Return whether it holds random actions for several steps, in which no other is possible."""
    return config.values().get(_NO_REPEATS.key, 1) > 1


def _schedule(
    episodes: int, sources: int, num_envs: int, done: int, rng: np.random.Generator
) -> Iterator[tuple[int, Array]]:
    """Yield the rounds of a recording: the index of the source, and its exploration ranks [E].

    Each source's episodes have ranks that are evenly spread over (0, 1), in random order. The
    first `done` episodes are left out.
    """
    shares = [len(range(source, episodes, sources)) for source in range(sources)]
    ranks = [(rng.permutation(share) + 0.5) / share for share in shares]
    if done:  # Or the episodes that follow would get the seeds of the first ones again.
        fresh = generator(int(rng.integers(2**62)), "recording", done)
        rng.bit_generator.state = fresh.bit_generator.state
    for start in range(0, shares[0], num_envs):
        for source, source_ranks in enumerate(ranks):
            part = source_ranks[start : start + num_envs]
            if len(part) > done:
                yield source, part[done:]
            done = max(done - len(part), 0)


def _record_round(
    envs: EvalEnvs,
    config: Config,
    policy: Policy,
    start: Arrays,
    ranks: Array,
    first_stream: int,
    is_stopped: Callable[[], object],
) -> list[Recorded]:
    """Play one episode at each of `ranks` [E], from the observations `start`, and return them.

    If it is stopped it returns none, since the episodes that have finished are biased to be short.
    """
    run, count = config.run, len(next(iter(start.values())))
    writers = [
        EpisodeWriter(first_stream + env, _select_env(start, env)) for env in range(len(ranks))
    ]
    runner = PolicyRunner(
        policy, run.env.stack, envs.spaces.actions, np.resize(ranks, count), start
    )
    for output, time_step, active_envs, _ in run_episodes(
        envs, runner, len(ranks), run.env.max_frames
    ):
        if is_stopped():
            return []
        step = {**time_step.final_observation, "action": output.action, **time_step.step_fields()}
        if not envs.spaces.actions.numbers:
            step[BEHAVIOUR_LOG_PROB] = _log_probability(output, envs.spaces.actions)
        for env in active_envs:
            writers[env].add(_select_env(step, env))
    return [writer.finish(rank) for writer, rank in zip(writers, ranks.tolist(), strict=True)]


def _log_probability(output: PolicyOutput, actions: ActionSpec) -> Array:
    """Return the log-probabilities [E] of discrete actions, or NaN if the policy gives none."""
    if output.probabilities is None:
        return output.extras.get("log_prob", np.full(len(output.action), np.nan, np.float32))
    taken = np.arange(len(output.action)), JointActions(actions).index(output.action)
    return np.log(output.probabilities[taken]).astype(np.float32)


def _select_env(arrays: Arrays, env: int) -> Arrays:
    """Copy one environment's row out of arrays [E, ...]."""
    return {name: values[env].copy() for name, values in arrays.items()}


def _shared_setting(
    sources: Sequence[SavedAgent], configs: Sequence[Config], spaces: Spaces
) -> Setting:
    """Return the environment setting of the sources, or raise `RbiError` if they differ in it."""
    first, *others = (Setting.of(config.game, config.values(), spaces) for config in configs)
    for source, other in zip(sources[1:], others, strict=True):
        ours, theirs = ({"the environment": one.game_id} | one.env for one in (first, other))
        if key := next((key for key in ours if ours[key] != theirs[key]), None):
            remedy = "Record them apart" + ("" if key == "the environment" else f", or --set {key}")
            raise RbiError(
                f"{sources[0].source} and {source.source} differ in {key}: {ours[key]!r} and "
                f"{theirs[key]!r}. A data set has one environment. {remedy}."
            )
    return first
