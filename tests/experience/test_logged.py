from functools import partial

import numpy as np
import pytest

from rbi.algorithms.common.rewards import RewardSettings, rewards_and_discounts
from rbi.experience.blocks import decoded
from rbi.experience.chunk import Chunk
from rbi.experience.logged import DatasetBuffer
from tests.support.data import recorded


@pytest.mark.parametrize("ends", [(True, True, True, True), (True, False, False, True)])
def test_each_step_comes_with_its_frames_its_action_and_all_that_followed(ends):
    rng, episodes, expected = np.random.default_rng(0), [], []
    for number, (length, terminated) in enumerate(zip((1, 511, 512, 700), ends, strict=True)):
        frames = rng.integers(256, size=(length + 1, 16, 16), dtype=np.uint8)
        actions, rewards = rng.integers(4, size=length), rng.normal(size=length)
        episode = recorded(number, frames, actions, rewards, terminated, lives_lost=[100])
        episodes.append(list(map(Chunk, episode.chunks)))
        for t in range(length):
            stop = 101 if t <= 100 < length else length
            total = rewards[t:stop].clip(-1, 1) @ 0.99 ** np.arange(stop - t)
            left = 0 if terminated or stop < length else 0.99 ** (length - t)
            stacks = frames[[[max(t - 1, 0), t], [length - 1, length]]].transpose(0, 2, 3, 1)
            expected.append((stacks[: 1 if all(ends) else 2], [actions[t]], [total], [left]))

    learnt = partial(rewards_and_discounts, settings=RewardSettings(), gamma=0.99)
    logged = DatasetBuffer(episodes, 2, learnt)
    batch = decoded(logged.batch(logged.steps))

    names = ("observation", "action", "return", "discount")
    for name, values in zip(names, zip(*expected, strict=True), strict=True):
        np.testing.assert_allclose(batch[name], np.stack(values, axis=1), atol=1e-4)
