from contextlib import closing

import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.vector import ClipReward

from rbi.envs.attributes import set_attribute
from rbi.envs.games import make_envs
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from tests.support.envs import Levels, Scaled


def test_the_wrapper_or_the_environment_that_has_the_attribute_gets_it():
    env = Scaled(Levels())
    set_attribute(env, "factor", 7)
    set_attribute(env, "level", 2)
    assert (env.factor, env.unwrapped.level) == (7, 2)
    assert not hasattr(env, "level")
    assert not hasattr(env.unwrapped, "factor")


@pytest.mark.parametrize(
    "kind", [SyncVectorEnv, pytest.param(AsyncVectorEnv, marks=pytest.mark.slow)]
)
def test_each_environment_of_a_vector_gets_the_whole_of_a_list(kind):
    with closing(ClipReward(kind([lambda: Scaled(Levels())] * 2), 0, 1)) as env:
        set_attribute(env, "level", [3, 4])
        assert env.unwrapped.get_attr("level") == ([3, 4], [3, 4])
        with pytest.raises(RbiError, match="no attribute 'height'"):
            set_attribute(env, "height", 1)


def test_a_simulator_of_its_own_gets_the_value_itself():
    with closing(make_envs("CartPole-v1", 3, EnvSettings(vector=True))) as envs:
        envs.set_attribute("gravity", 1.5)
        assert envs.simulator.env.unwrapped.gravity == 1.5
