"""The values that presets have for games of several agents."""

import json

import pytest

from rbi.algorithms.common.spec import Preset
from tests.support import commands
from tests.support.building import config_of
from tests.support.commands import GAMES, TIC_TAC_TOE, runs, train

CONNECT_FOUR = "pettingzoo.classic.connect_four_v3:env"


def test_a_presets_values_for_self_play_apply_in_self_play_only():
    def n_step(values):
        return config_of("rbi", values, TIC_TAC_TOE).agent.n_step

    assert [n_step({}), n_step({"self_play.enabled": False}), n_step({"n_step": 2})] == [1, 5, 2]


@pytest.mark.parametrize(
    "game, values, discount",
    [
        (f"{GAMES}:AtOnce", {}, 0.95),
        (f"{GAMES}:AtOnce", {"discount": 0.5}, 0.5),
        (f"{GAMES}:AtOnce", {"self_play.enabled": True}, 0.99),
        ("mpe2.simple_v3:parallel_env", {}, 0.99),  # It has one agent.
    ],
)
def test_cooperative_values_apply_where_several_agents_learn(game, values, discount):
    assert config_of("ppo", values, game).agent.discount == discount


@pytest.mark.parametrize(
    "game, values, board, hidden",
    [
        (CONNECT_FOUR, {}, [6, 7, 2], [256]),
        (CONNECT_FOUR, {"network.hidden": [8]}, [6, 7, 2], [8]),
        (CONNECT_FOUR, {"network.board": []}, [], [256, 256, 256]),
        (CONNECT_FOUR, {"network.encoder": "torch.nn:Identity"}, [], [256, 256, 256]),
        (CONNECT_FOUR, {"self_play.enabled": False}, [], [128, 128]),
        (TIC_TAC_TOE, {}, [], [256, 256, 256]),
    ],
)
def test_a_board_that_is_large_enough_gets_convolutions(game, values, board, hidden):
    network = config_of("ppo", values, game).agent.network
    assert (list(network.board), list(network.hidden)) == (board, hidden)


def planes(values=(), **arguments):
    values = {"self_play.enabled": True, "env.kwargs": arguments, **dict(values)}
    return config_of("ppo", values, f"{GAMES}:Planes").values()


@pytest.mark.parametrize("shape, board", [([6, 6, 2], [6, 6, 2]), ([3, 3, 2], []), ([3, 3], [])])
def test_a_uint8_board_gets_the_values_of_any_other(shape, board):
    unsigned, signed = planes(shape=shape), planes(shape=shape, dtype="int8")
    assert {key for key in signed if signed[key] != unsigned[key]} == {"env.channels", "env.kwargs"}
    assert list(unsigned["network.board"]) == board


@pytest.mark.parametrize(
    "values, arguments",
    [
        ({}, {"high": 255}),
        ({}, {"shape": [40, 40, 1]}),
        ({}, {"shape": [32, 32, 3], "dtype": "float32"}),
        ({"env.channels": "auto"}, {}),
        ({"env.version": 1}, {}),
        ({"network.encoder": "impala"}, {}),
        ({"self_play.enabled": False}, {}),
    ],
)
def test_other_arrays_stay_images(values, arguments):
    assert planes(values, **arguments)["env.channels"] == "auto"


@pytest.mark.parametrize(
    "algorithm, preset, values, is_warned",
    [
        ("rbi", "paper", {}, True),
        ("rbi", "quick", {}, False),
        ("rbi", "paper", {"self_play.enabled": False}, False),
        ("r2d2", "paper", {}, False),  # Neither of its presets has such values.
    ],
)
def test_a_preset_without_values_for_self_play_names_one_with(
    algorithm, preset, values, is_warned, caplog
):
    config_of(algorithm, values, TIC_TAC_TOE, preset)
    assert ("pass --preset quick" in caplog.text) == is_warned


def test_values_that_are_put_on_top_replace_those_for_games():
    base = Preset({}, {}, cooperative={"a": 1, "b": 1}, boards={"a": 1, "b": 1, "c": 1})
    merged = base.merged(Preset({}, {"a": 2}, self_play={"b": 2}))
    assert (merged.cooperative, merged.boards) == ({"b": 1}, {"c": 1})


@pytest.mark.slow
def test_an_agent_that_reads_a_board_plays_one_that_reads_a_vector():
    assert train("--set network.board=[]", "rbi", CONNECT_FOUR) == 0
    assert train("--set actors.num_envs=4", "ppo", CONNECT_FOUR) == 0
    flat, board = runs()
    assert commands.rbi(f"eval {board.path} --episodes 4 --opponent {flat.path}") == 0
    outcomes = json.loads((board.path / "eval.json").read_text())["outcomes"]
    assert [sum(side.values()) for side in outcomes.values()] == [2, 2]


@pytest.mark.parametrize(
    "board, message",
    [("[6,6,2]", "is for a vector of 72 values"), ("[6,14]", "is [height, width, planes]")],
)
def test_a_board_of_the_wrong_shape_is_refused(board, message, capsys):
    assert train(f"--set network.board={board}", "ppo", CONNECT_FOUR) != 0
    assert message in capsys.readouterr().err
