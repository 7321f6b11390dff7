"""The settings and the experience that the measures share."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from rbi.config.overrides import Override
from rbi.config.resolve import new_config
from rbi.envs.games import find_game, make_envs
from rbi.experience.chunk import Chunk, encode_chunk
from rbi.interfaces import EXPLORE
from rbi.runtime.actor.actor import Actor, exploration_ranks
from rbi.runtime.launch.setup import ResolvedConfig, set_up
from rbi.runtime.system.devices import actor_hardware

_PLAYED_ROWS = 640


def setup_of(preset: str, values: Mapping[str, Any] = {}, algorithm: str = "ape") -> ResolvedConfig:
    given = {"seed": 0, "learner.device": "cpu", **values}
    overrides = [Override(key, value, "benchmark") for key, value in given.items()]
    return set_up(new_config(algorithm, find_game("pong"), preset, overrides))


def play(setup: ResolvedConfig) -> Iterator[Chunk]:
    """Consecutive chunks of one actor that has not learnt anything."""
    run, count = setup.config.run, setup.config.run.actors.num_envs
    with closing(make_envs("pong", count, run.env)) as envs:
        hardware, rng = actor_hardware(run, envs.spaces), np.random.default_rng(0)
        policy = setup.algorithm.policy(EXPLORE, hardware, rng)
        start, window = envs.reset(np.arange(count)), setup.algorithm.batch_spec
        actions, ranks = envs.spaces.actions, exploration_ranks(0, count)
        actor = Actor(policy, window, run.env.stack, actions, range(count), ranks, start)
        while True:
            for _ in range(run.actors.chunk_steps):
                actor.observe(envs.step(actor.act()))
            yield Chunk(actor.flush())


@functools.cache
def random_play(preset: str) -> list[Chunk]:
    setup = setup_of(preset, {"exploration.decay_steps": 1})
    return list(itertools.islice(play(setup), _PLAYED_ROWS // setup.config.run.actors.chunk_steps))


def as_actor(preset: str, number: int) -> list[bytes]:
    """That play, as if by another actor with streams of its own."""
    return [
        encode_chunk(
            [one._replace(stream=one.stream + 1000 * number) for one in chunk.segments],
            dict(chunk),
            chunk.origin._replace(actor=number),
        )
        for chunk in random_play(preset)
    ]


def enough_for(preset: str, steps: int) -> Iterator[Chunk]:
    """Chunks of so many steps, none of which shares its bytes with another."""
    chunks = (Chunk(data) for actor in itertools.count() for data in as_actor(preset, actor))
    return itertools.islice(chunks, -(-steps // random_play(preset)[0].steps))
