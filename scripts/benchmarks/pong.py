"""The Pong configs and the recorded experience that the benchmarks share."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from rbi.config.overrides import Override
from rbi.config.resolve import new_config
from rbi.envs.base import Envs
from rbi.envs.games import find_game, make_envs
from rbi.experience.chunk import Chunk, encode_chunk
from rbi.interfaces import EXPLORE
from rbi.runtime.actor.actor import Actor, exploration_ranks
from rbi.runtime.launch.setup import ResolvedConfig, set_up
from rbi.runtime.system.devices import actor_hardware

_RANDOM_STEPS = 640


def pong_config(
    preset: str, values: Mapping[str, Any] = {}, algorithm: str = "ape", game: str = "pong"
) -> ResolvedConfig:
    """Return the resolved config of a preset, by default on Pong, with `values` as overrides."""
    given = {"seed": 0, "learner.device": "cpu", **values}
    overrides = [Override(key, value, "benchmark") for key, value in given.items()]
    return set_up(new_config(algorithm, find_game(game), preset, overrides))


@contextmanager
def actor_of(setup: ResolvedConfig) -> Iterator[tuple[Actor, Envs]]:
    """Yield one actor with an untrained network, and its environments."""
    run, count = setup.config.run, setup.config.run.actors.num_envs
    with closing(make_envs(setup.config.game, count, run.env)) as envs:
        hardware, rng = actor_hardware(setup.config, envs.spaces), np.random.default_rng(0)
        policy = setup.algorithm.policy(EXPLORE, hardware, rng)
        start, batch_spec = envs.reset(np.arange(count)), setup.algorithm.batch_spec
        actions, ranks = envs.spaces.actions, exploration_ranks(0, count)
        yield Actor(policy, batch_spec, run.env.stack, actions, range(count), ranks, start), envs


def actor_chunks(setup: ResolvedConfig) -> Iterator[Chunk]:
    """Yield consecutive chunks from `actor_of`."""
    with actor_of(setup) as (actor, envs):
        while True:
            for _ in range(setup.config.run.actors.chunk_steps):
                actor.observe(envs.step(actor.act()))
            yield Chunk(actor.flush())


@functools.cache
def random_chunks(preset: str) -> list[Chunk]:
    """Return a few chunks of untrained play, which are recorded once for each preset."""
    setup = pong_config(preset, {"exploration.decay_steps": 1})
    return list(
        itertools.islice(actor_chunks(setup), _RANDOM_STEPS // setup.config.run.actors.chunk_steps)
    )


def relabelled_chunks(preset: str, number: int) -> list[bytes]:
    """Return `random_chunks`, encoded as if actor `number` had sent them on its own streams."""
    return [
        encode_chunk(
            [segment._replace(stream=segment.stream + 1000 * number) for segment in chunk.segments],
            dict(chunk),
            chunk.origin._replace(actor=number),
        )
        for chunk in random_chunks(preset)
    ]


def chunks_for(preset: str, steps: int) -> Iterator[Chunk]:
    """Return chunks that hold `steps` steps in all. None shares its bytes with another."""
    chunks = (
        Chunk(data) for actor in itertools.count() for data in relabelled_chunks(preset, actor)
    )
    return itertools.islice(chunks, -(-steps // random_chunks(preset)[0].steps))
