from contextlib import closing

import gymnasium
import numpy as np
import pytest

from rbi.envs.games import make_envs
from rbi.envs.settings import EnvSettings
from rbi.experience.chunk import Chunk
from rbi.interfaces import BatchSpec, PolicyOutput
from rbi.runtime.actor.actor import Actor
from tests.support.building import ATARI_FRAMES
from tests.support.experience import RandomPolicy


def start(game, **settings):
    envs = make_envs(game, 1, EnvSettings(noop_max=0, fire_reset=False, **ATARI_FRAMES | settings))
    envs.reset(np.array([0], np.int32))
    return closing(envs)


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Pong", "Qbert", "Seaquest"])
def test_frames_rewards_and_lives_match_gymnasiums_preprocessing(game):
    twin = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"{game}NoFrameskip-v4"), 0)
    lives = twin.reset(seed=0)[1]["lives"]
    events = []
    with start(game) as envs:
        for action in np.random.default_rng(0).integers(envs.spaces.actions.size, size=400):
            frame, reward, over, _, info = twin.step(action)
            time_step = envs.step(np.array([action]))
            assert time_step.terminated[0] == over
            if over:
                break
            np.testing.assert_array_equal(time_step.final_observation["observation"][0], frame)
            assert (time_step.reward[0], time_step.life_lost[0]) == (reward, info["lives"] < lives)
            events.append(reward or info["lives"] < lives)
            lives = info["lives"]
    assert any(events)


def test_a_truncated_episode_shows_its_true_last_frame():
    with start("pong", max_frames=200) as short, start("pong") as long:
        for _ in range(50):
            cut, going = short.step(np.array([2])), long.step(np.array([2]))
    assert (cut.truncated[0], cut.terminated[0]) == (True, False)
    np.testing.assert_array_equal(
        cut.final_observation["observation"], going.final_observation["observation"]
    )
    assert (cut.observation["observation"] != cut.final_observation["observation"]).any()


def test_truncating_one_environment_leaves_the_others_alone():
    settings, seeds = EnvSettings(**ATARI_FRAMES, max_frames=100), np.array([1, 2, 3], np.int32)
    with closing(make_envs("pong", 3, settings)) as envs:
        envs.reset(seeds)
        outcomes = [envs.step(np.array([2, 3, 2])) for _ in range(30)]
    assert any(one.truncated.any() and not one.truncated.all() for one in outcomes)
    assert sum(one.truncated for one in outcomes).tolist() == [1, 1, 1]
    for one in outcomes:
        going = ~one.truncated
        assert (
            one.final_observation["observation"][going] == one.observation["observation"][going]
        ).all()


def test_a_lost_life_does_not_end_the_game():
    lost = 0
    with start("breakout") as envs:
        while not (time_step := envs.step(np.array([1]))).terminated[0]:
            lost += time_step.life_lost[0]
        assert not envs.step(np.array([1])).life_lost[0]
    assert lost == 4  # The fifth ends the game.


def test_a_game_that_ends_on_the_step_after_a_lost_life_is_one_episode():
    fire = np.array([1])
    with start("breakout") as envs:
        lost_at = next(step for step in range(1, 999) if envs.step(fire).life_lost[0])
    rng, window = np.random.default_rng(0), BatchSpec(batch=1, n_step=1)
    policy = RandomPolicy(rng)
    policy.act = lambda _, state: PolicyOutput(fire.astype(np.int32), state)
    with start("breakout", max_frames=4 * (lost_at + 1)) as envs:
        first = envs.reset(np.array([0], np.int32))
        actor = Actor(policy, window, 4, envs.spaces.actions, [0], np.ones(1), first)
        for _ in range(lost_at + 3):
            actor.observe(envs.step(actor.act()))
    chunk = Chunk(actor.flush())
    assert [episode.length for episode in chunk.episodes] == [lost_at + 1]
    assert np.flatnonzero(chunk["life_lost"]).tolist() == [lost_at]
    assert np.flatnonzero(chunk["first"]).tolist() == [0, lost_at + 2]


def test_an_action_out_of_range_is_refused():
    with start("pong") as envs, pytest.raises(ValueError, match="below 6"):
        envs.step(np.array([6]))
