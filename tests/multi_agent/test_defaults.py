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
