"""Data sets whose contents a test chooses."""

import numpy as np

from rbi.envs.games import probe_spaces
from rbi.experience.episodes import EpisodeWriter
from rbi.runs.data_set_writer import writing_data_set
from rbi.runs.data_sets import Setting
from tests.support.building import config_of
from tests.support.commands import ENVS

DOORS = f"{ENVS}:Doors"
TINY = "--preset quick --seed 0 --set network.hidden=[16] --set batch=64 --set eval.episodes=2"


def recorded(number, observations, actions, rewards, terminated, lives_lost=()):
    """Return an episode with these T + 1 observations, T actions and T rewards."""
    writer = EpisodeWriter(number, {"observation": observations[0]})
    for t, (action, reward) in enumerate(zip(actions, rewards, strict=True)):
        step = {"action": np.int32(action), "reward": np.float32(reward)}
        step |= {"terminated": terminated and t == len(actions) - 1, "life_lost": t in lives_lost}
        writer.add({"observation": observations[t + 1], **step})
    return writer.finish()


def doors_data(path, episodes, endless=False):
    """Write a data set for `Doors`, and return its path. Each episode is a list of actions."""
    config = config_of("offline", {"env.kwargs.endless": endless}, DOORS)
    setting = Setting.of(DOORS, config.values(), probe_spaces(DOORS, config.run.env))
    with writing_data_set(path, setting, ["script"]) as writer:
        for number, doors in enumerate(episodes):
            observations = np.ones((len(doors) + 1, 1), np.float32)
            writer.add(0, recorded(number, observations, doors, doors, not endless))
        writer.flush()
    return path
