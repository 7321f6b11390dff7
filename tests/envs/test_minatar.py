import sys

import minatar
import numpy as np
import pytest

from rbi.envs.games import make_envs
from rbi.envs.settings import EnvSettings
from rbi.envs.suites.names import MINATAR_GAMES
from tests.support.commands import rbi


@pytest.mark.parametrize("game", MINATAR_GAMES)
def test_a_game_is_minatars_own(game):
    ours, theirs = make_envs(f"minatar/{game}", 1, EnvSettings()), minatar.Environment(game)
    ours.reset(np.array([3]))
    theirs.seed(3)
    theirs.reset()
    actions = theirs.minimal_action_set()
    for choice in np.random.default_rng(0).integers(len(actions), size=300):
        time_step = ours.step(np.array([choice]))
        assert (time_step.reward[0], time_step.terminated[0]) == theirs.act(actions[choice])
        np.testing.assert_array_equal(
            time_step.final_observation["observation"][0], 255 * theirs.state()
        )
        if time_step.terminated[0]:
            break
    assert (
        make_envs(f"minatar/{game}", 1, EnvSettings(full_action_space=True)).spaces.actions.size
        == 6
    )


def test_without_the_package_the_install_command_is_given(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "minatar", None)
    assert rbi("train ape demo minatar/breakout") == 2
    assert "pip install minatar" in capsys.readouterr().err
