import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from rbi.envs.games import make_envs
from rbi.envs.settings import EnvSettings
from rbi.experience.chunk import Chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.interfaces import EXPLORE, ReplayPlan
from rbi.runtime.actor.actor import Actor
from tests.support.building import ATARI_FRAMES, FLOAT32, config_of


@pytest.mark.slow
@pytest.mark.parametrize("game", ["pong", "qbert", "seaquest"])
def test_a_step_costs_at_most_700_bytes_all_included(game):
    rng, chunks = np.random.default_rng(0), []
    with closing(
        make_envs(
            game,
            4,
            EnvSettings(
                **ATARI_FRAMES,
            ),
        )
    ) as envs:
        algorithm = config_of("rbi", game=game).build(envs.spaces)
        policy, start = algorithm.policy(EXPLORE, FLOAT32, rng), envs.reset(np.arange(4))
        actor = Actor(
            policy, algorithm.batch_spec, 4, envs.spaces.actions, range(4), np.ones(4), start
        )
        for step in range(1, 513):
            actor.observe(envs.step(actor.act()))
            if step % 16 == 0:
                chunks.append(actor.flush())

    def fill():
        replay = ReplayBuffer(algorithm.batch_spec, ReplayPlan(capacity=2100), 4, rng)
        for data in chunks:
            replay.add(Chunk(bytes(bytearray(data))))
        return replay

    fill()  # Numpy imports a megabyte of modules on first use.
    tracemalloc.start()
    replay = fill()
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert allocated / replay.ring.steps <= 700
    assert replay.nbytes == pytest.approx(allocated, rel=0.15)
