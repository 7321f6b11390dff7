import numpy as np
import pytest

from rbi.envs.games import find_game, make_envs
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from tests.support.commands import ENVS


@pytest.mark.parametrize(
    "text, rom, sticky",
    [
        ("qbert", "qbert", None),
        ("Qbert", "qbert", None),
        ("ms_pacman", "ms_pacman", None),
        ("mspacman", "ms_pacman", None),
        ("pinball", "video_pinball", None),
        ("revenge", "montezuma_revenge", None),
        ("ALE/Qbert-v5", "qbert", 0.25),
        ("QbertNoFrameskip-v4", "qbert", 0.0),
    ],
)
def test_spellings_of_an_atari_game(text, rom, sticky):
    game = find_game(text)
    assert (game.id, game.is_atari, game.sticky_actions) == (rom, True, sticky)


@pytest.mark.parametrize(
    "text, message",
    [
        ("qbret", "Did you mean qbert"),
        ("CartPole-v7", "Did you mean CartPole-v"),
        ("combat", "two players"),
        ("no_such_module:Env", "no module 'no_such_module'"),
        ("missing.py:Env", "There is no file"),
        (f"{ENVS}:Endles", "Did you mean Endless"),
    ],
)
def test_a_wrong_game_is_explained(text, message):
    with pytest.raises(RbiError, match=message):
        make_envs(text, 1, EnvSettings())


@pytest.mark.parametrize(
    "game, terminated", [(f"{ENVS}:Countdown", True), ("tests.support.envs:timed_out", False)]
)
def test_no_step_joins_two_episodes(game, terminated):
    envs = make_envs(game, 1, EnvSettings())
    envs.reset(np.array([0]))
    outcomes = [envs.step(np.array([0])) for _ in range(6)]
    assert [one.final_observation["observation"].item() for one in outcomes] == [1, 2, 3, 4, 5, 1]
    assert [one.observation["observation"].item() for one in outcomes] == [1, 2, 3, 4, 0, 1]
    assert (outcomes[4].terminated[0], outcomes[4].truncated[0]) == (terminated, not terminated)


def test_a_reward_that_is_not_a_number_is_named():
    envs = make_envs(f"{ENVS}:NotANumber", 1, EnvSettings())
    envs.reset(np.array([0]))
    with pytest.raises(RbiError, match="reward holds NaN"):
        envs.step(np.array([0]))
