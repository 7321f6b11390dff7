"""Checking that the data of `--data` fits a run's replay buffer, and reading it for that buffer."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import torch

from rbi.config.config import Config
from rbi.envs.base import TimeStep
from rbi.envs.games import make_envs
from rbi.errors import RbiError, option
from rbi.experience.chunk import Chunk, FieldSpec
from rbi.experience.conversion import converted
from rbi.experience.mixed_replay import windows_from_data
from rbi.interfaces import EXPLORE, AlgorithmBuilder, Hardware, Progress, Spaces
from rbi.runtime.actor.actor import Actor
from rbi.runtime.common.seeds import generator
from rbi.runtime.launch.data_origins import DataOrigin, open_origin, other_data
from rbi.runtime.launch.size_checks import require_memory
from rbi.runtime.learner.seeded_source import ReplayData
from rbi.runtime.system.devices import CPU

_MEANING_OF_A_STEP = (
    *("env.frame_skip", "env.full_action_space"),
    *("env.height", "env.width", "env.grey", "env.channels"),
)
"""The settings that have to be the data's, even where another value gives the same shapes."""


def replay_data(config: Config, algorithm: AlgorithmBuilder, spaces: Spaces) -> ReplayData:
    """Return the data for the run's replay buffer, or raise RbiError if it does not fit."""
    settings = config.run.data
    if not settings.id:
        raise RbiError(
            f"{option('data')} is for a new run, and this one has begun without data. Leave it "
            f"out, or start a new experiment with {option('init_from')}."
        )
    if settings.share:
        windows_from_data(algorithm.batch_spec.batch, settings.share)
    specs = _actor_fields(config, algorithm, spaces)

    def chunks_of(origin: DataOrigin) -> Iterator[Chunk]:
        parts = origin.parts(settings.episodes, generator(config.seed, "data"))
        return converted(parts, specs, spaces.actions)

    def read() -> Iterator[Chunk]:
        if (origin := open_origin(settings.path)).id != settings.id:
            raise other_data(origin, settings.id)
        return chunks_of(origin)

    try:
        origin = open_origin(settings.path)
    except RbiError:  # Only on a resume, which has the data in its own checkpoint.
        return ReplayData(read, settings.share)
    if origin.id.partition("@")[0] != settings.id.partition("@")[0]:
        raise other_data(origin, settings.id)
    _require_same_meaning(origin, config)
    require_memory(origin.nbytes, "The data", "Give less of it.")
    if next(chunks_of(origin), None) is None:
        raise RbiError(f"None of the steps in {origin.path} can be read. Restore it from a copy.")
    return ReplayData(read, settings.share)


def _require_same_meaning(origin: DataOrigin, config: Config) -> None:
    """Raise RbiError if the run's steps would mean something else than the data's."""
    values = config.values()
    for key in _MEANING_OF_A_STEP:
        if (theirs := origin.env.get(key, values[key])) != values[key]:
            raise RbiError(
                f"{origin.path} was collected with {key} = {theirs}, but this run has "
                f"{values[key]}. Leave out {key}, so that the run takes it from the data."
            )


def _actor_fields(
    config: Config, algorithm: AlgorithmBuilder, spaces: Spaces
) -> dict[str, FieldSpec]:
    """Return the fields of the chunks that the run's actors send, by letting one act once."""
    with closing(make_envs(config.game, 1, config.run.env)) as envs:
        observation = envs.reset(np.zeros(1, np.int32))
    hardware, false = Hardware(CPU, torch.float32), np.zeros(1, bool)
    policy = algorithm.policy(EXPLORE, hardware, np.random.default_rng(0))
    policy.load(algorithm.trainer(hardware).weights(), Progress())
    stack, rank = config.run.env.stack, np.full(1, 0.5)
    actor = Actor(policy, algorithm.batch_spec, stack, spaces.actions, [0], rank, observation)
    actor.act()
    actor.record(TimeStep(observation, observation, np.zeros(1, np.float32), false, false, false))
    return Chunk(actor.flush()).specs
