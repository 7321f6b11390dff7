"""`rbi import-minari`, on data sets that Minari itself writes."""

import json

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from rbi.runs.data_sets import DataSet
from tests.support.commands import rbi, train
from tests.support.data import TINY

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def private_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)


def create(env, data_format="hdf5", corrupt=lambda steps: None):
    env.action_space.seed(0)
    episodes = []
    for seed in range(3):
        steps = {"observations": [env.reset(seed=seed)[0]], "actions": [], "rewards": []}
        steps |= {"terminations": [], "truncations": []}
        while not any(steps["terminations"] + steps["truncations"]):
            action = env.action_space.sample()
            observation, *result, _ = env.step(action)
            for values, value in zip(steps.values(), (observation, action, *result), strict=True):
                values.append(value)
        corrupt(steps)
        episodes.append(steps)
    buffers = [EpisodeBuffer(**steps) for steps in episodes]
    minari.create_dataset_from_buffers("tests/made-v0", buffers, env, data_format=data_format)
    return episodes


def imported():
    assert rbi("import-minari tests/made-v0 --out data") == 0
    return [chunk for (chunk,) in DataSet("data").episodes()]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_episodes_arrive_unchanged_and_train(data_format):
    episodes = create(gym.make("CartPole-v1", max_episode_steps=17), data_format)
    for original, converted in zip(episodes, imported(), strict=True):
        np.testing.assert_array_equal(converted["observation"], original["observations"])
        for name, other in (
            ("action", "actions"),
            ("reward", "rewards"),
            ("terminated", "terminations"),
        ):
            assert converted[name][1:].tolist() == original[other]
    assert {any(one["terminations"]) for one in episodes} == {True, False}
    assert DataSet("data").contents.setting.env["env.kwargs"] == {"max_episode_steps": 17}
    assert rbi(f"offline demo data {TINY} --serial --steps 128") == 0
    assert train("--data data", "gail", steps=256) == 0


def test_continuous_actions_are_scaled_from_their_bounds():
    episodes = create(gym.make("Pendulum-v1", max_episode_steps=5))
    np.testing.assert_allclose(imported()[0]["action"][1:], np.array(episodes[0]["actions"]) / 2)


def test_colour_screens_are_preprocessed_as_in_training():
    create(gym.make("ALE/Pong-v5", max_episode_steps=5))
    assert imported()[0]["observation"].shape == (6, 84, 84)
    setting = DataSet("data").contents.setting
    assert (setting.game_id, setting.env["env.sticky_actions"]) == ("pong", 0.25)


@pytest.mark.parametrize(
    "field, value, message",
    [("rewards", np.nan, "NaN or infinity"), ("actions", 7, "The action 7")],
)
def test_an_invalid_value_is_named(field, value, message, tmp_path, capsys):
    create(gym.make("CartPole-v1"), corrupt=lambda steps: steps[field].__setitem__(2, value))
    assert rbi("import-minari tests/made-v0 --out data") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "data").exists()


def test_what_does_not_fit_or_names_code_is_refused(tmp_path, capsys):
    def refusal(arguments):
        assert rbi(f"import-minari {arguments} --out data") == 2
        return capsys.readouterr().err

    create(gym.make("CartPole-v1"))
    assert "minari download" in refusal("tests/other-v0")
    assert "Make them agree" in refusal("minari/tests/made-v0 --game Acrobot-v1")

    (tmp_path / "planted.py").write_text("open('ran', 'w')")
    file = tmp_path / "minari/tests/made-v0/data/metadata.json"
    metadata = json.loads(file.read_text())
    spec = json.loads(metadata["env_spec"]) | {"id": "planted:Env-v0", "entry_point": "planted:Env"}
    metadata["env_spec"] = json.dumps(spec)
    for keys in (metadata, metadata.keys() - {"action_space"}):
        file.write_text(json.dumps({key: metadata[key] for key in keys}))
        assert "--allow-import" in refusal("tests/made-v0")
    assert not (tmp_path / "ran").exists()


def create_from(env="CartPole-v1", **changes):
    """Write twelve episodes of four steps. Observation t is all t, and reward t is t + 1."""
    size = 3 if env == "Pendulum-v1" else 4
    steps = {
        "observations": np.arange(changes.pop("count", 5), dtype=np.float32)[:, None].repeat(
            size, 1
        ),
        "actions": np.ones(4, int),
        "rewards": np.arange(1.0, 5),
        "terminations": np.array([0, 0, 0, 1], bool),
        "truncations": np.zeros(4, bool),
    }
    episodes = [EpisodeBuffer(**steps | changes)] * 12
    minari.create_dataset_from_buffers("tests/made-v0", episodes, env)


@pytest.mark.parametrize(
    "changes, rewards, terminated, warning",
    [
        ({}, [1, 2, 3, 4], True, None),
        ({"terminations": np.array([0, 1, 1, 1], bool)}, [1, 2], True, "are marked as ended"),
        ({"truncations": np.array([1, 0, 0, 0], bool)}, [1], False, "are marked as ended"),
        ({"count": 4}, [1, 2, 3], False, "lack the observation"),
        ({"count": 4, "terminations": np.array([0, 1, 0, 1], bool)}, [1, 2], True, "are marked"),
    ],
)
def test_episodes_are_cut_with_one_warning(changes, rewards, terminated, warning, capsys):
    create_from(**changes)
    episodes = imported()
    assert len(episodes) == 12
    for chunk in episodes:
        assert chunk["reward"].tolist() == [0, *rewards]
        assert chunk["observation"][:, 0].tolist() == [0, *rewards]
        assert chunk["terminated"].tolist() == [False] * len(rewards) + [terminated]
        assert chunk.episodes[0][1:4] == (sum(rewards), len(rewards), not terminated)
    warnings = [line for line in capsys.readouterr().err.splitlines() if "episode(s)" in line]
    assert [f"12 episode(s) {warning}" in line for line in warnings] == [True] * bool(warning)


def test_actions_out_of_bounds_are_clipped_with_one_warning(capsys):
    create_from("Pendulum-v1", actions=np.array([[20], [1], [-20], [2]], np.float32))
    assert imported()[0]["action"][1:, 0].tolist() == [1, 0.5, -1, 1]
    assert capsys.readouterr().err.count("24 action(s) lie outside") == 1


@pytest.mark.parametrize("changes", [{"count": 3}, {"count": 6}, {"actions": np.ones(3, int)}])
def test_episodes_whose_arrays_do_not_line_up_are_left_out(changes, tmp_path, capsys):
    create_from(**changes)
    assert rbi("import-minari tests/made-v0 --out data") == 2
    assert "12 episode(s) are left out" in capsys.readouterr().err
    assert not (tmp_path / "data").exists()


def test_a_fault_in_the_last_episode_leaves_nothing(tmp_path, capsys):
    values = iter([1.0, 1.0, np.nan])
    create(gym.make("CartPole-v1"), corrupt=lambda s: s["rewards"].__setitem__(2, next(values)))
    assert rbi("import-minari tests/made-v0 --out data") == 2
    assert "In episode 2" in capsys.readouterr().err
    assert not (tmp_path / "data").exists()
