"""Published protocols, and the suites that a study can name."""

import pytest

from rbi.config.overrides import Override
from rbi.config.resolve import resumed_config
from rbi.envs.games import find_game
from rbi.envs.suites.names import SUITES
from rbi.errors import RbiError
from rbi.sweep.study import read_study
from tests.support import commands
from tests.support.building import config_of

KEYS = ("steps", "env.sticky_actions", "env.noop_max", "env.fire_reset", "eval.max_frames")


@pytest.mark.parametrize("algorithm", ["rbi", "ppo", "pqn", "btr"])
@pytest.mark.parametrize(
    "protocol, expected",
    [
        ("atari100k", [100_000, 0, 30, False, 108_000]),
        ("machado", [50_000_000, 0.25, 0, False, 108_000]),
        ("noop", [50_000_000, 0, 30, False, 108_000]),
    ],
)
def test_a_protocol_goes_on_top_of_any_preset(algorithm, protocol, expected):
    values = config_of(algorithm, {"protocol": protocol}, "pong", "paper").values()
    assert ([values[key] for key in KEYS], values["protocol"]) == (expected, protocol)


@pytest.mark.parametrize(
    "given, expected",
    [
        ({}, [4, 0]),
        ({"protocol": "machado"}, [4, 0]),
        ({"protocol": "atari100k"}, [12, 2]),
        ({"protocol": "atari100k", "replay_ratio": 2.0}, [2, 2]),
    ],
)
def test_a_preset_can_have_values_for_atari_100k(given, expected):
    values = config_of("rbi", given, "pong", "quick").values()
    assert [values["replay_ratio"], values["random_shift"]] == expected


@pytest.mark.parametrize(
    "game, values, message",
    [
        (
            "pong",
            {"env.sticky_actions": 0.1},
            "needs env.sticky_actions = 0.0, but this run has 0.1",
        ),
        ("ALE/Pong-v5", {}, "this run has 0.25"),
        ("CartPole-v1", {}, "is for Atari"),
        ("pong", {"protocol": "dqn"}, "'atari100k', 'machado' or 'noop'"),
    ],
)
def test_a_contradiction_is_refused(game, values, message):
    with pytest.raises(RbiError, match=message):
        config_of("ape", {"protocol": "noop"} | values, game)


def test_the_budget_may_change_but_a_resume_keeps_the_protocol(capsys):
    config = config_of("ape", {"protocol": "machado", "steps": 500}, "pong")
    assert config.run.steps == 500
    for key, value in (("eval.max_frames", 10), ("protocol", "none")):
        with pytest.raises(RbiError, match=key):
            resumed_config(config, [Override(key, value, "test")])
    assert commands.rbi("config ape pong --protocol atari100k") == 0
    assert 'protocol = "atari100k"' in capsys.readouterr().out


def test_a_study_names_a_suite_and_a_protocol(tmp_path):
    text = (
        'preset = "quick"\nprotocol = "atari100k"\nalgorithms = "ape"\ngames = ["atari5", "pong"]'
    )
    (tmp_path / "s.toml").write_text(text)
    jobs = read_study(tmp_path / "s.toml")
    assert [job.identity.game for job in jobs] == [*SUITES["atari5"], "pong"]
    assert {job.config.run.steps for job in jobs} == {100_000}


def test_the_suites_hold_games_under_their_own_names():
    sizes = {"atari100k": 26, "atari57": 57, "atari5": 5, "minatar": 5, "mujoco": 5}
    assert {name: len(set(games)) for name, games in SUITES.items()} == sizes
    assert set(SUITES["atari100k"]) | set(SUITES["atari5"]) < set(SUITES["atari57"])
    assert all(find_game(game).name == game for game in (*SUITES["atari57"], *SUITES["minatar"]))
