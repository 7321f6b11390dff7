"""Training on games of several agents, and playing what has been learnt."""

import json

import numpy as np
import pytest
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import rbi
from scripts import board_games
from tests.support import commands
from tests.support.commands import (
    CHECKOUT,
    GAMES,
    KINDS,
    SMALL,
    TIC_TAC_TOE,
    examples,
    metric,
    runs,
    train,
)

pytestmark = pytest.mark.slow
PERFECT = f"{CHECKOUT}/scripts/board_games.py:perfect_tic_tac_toe"
SPREAD = "mpe2.simple_spread_v4:parallel_env"


def evaluate(options):
    assert commands.rbi(f"eval {runs()[0].path} --episodes 20 {options}") == 0
    return json.loads((runs()[0].path / "eval.json").read_text())


@pytest.mark.parametrize("algorithm", KINDS)
def test_opposite_rewards_give_self_play_with_win_rates_and_a_rating(algorithm):
    options = "--set eval.every=256 --set self_play.swap_every=64"
    options += " --set learner.publish_every=1" * (algorithm != "ppo")
    assert train(options, algorithm, TIC_TAC_TOE, steps=1024) == 0
    for prefix, count in ("self_play/", 4), ("self_play/pool_", 3):
        rates = [metric(runs()[0], f"{prefix}{name}_rate") for name in ("win", "draw", "loss")]
        assert sum(rates).tolist() == pytest.approx([1] * count)
    assert len(metric(runs()[0], "self_play/rating")) == 4
    assert len(metric(runs()[0], "self_play/training_outcome"))


@pytest.mark.parametrize("algorithm", KINDS)
@pytest.mark.parametrize("game, scores", [("InTurns", {-1, 30, 1500}), ("AtOnce", {7, 30, 100})])
def test_without_opposite_rewards_all_agents_learn(algorithm, game, scores):
    assert train("--set eval.episodes=3", algorithm, f"{GAMES}:{game}") == 0
    assert commands.rbi("resume demo --serial --steps 900") == 0
    run = rbi.Run("demo")
    assert set(run.episodes()["score"]) == set(run.evaluations()["score"]) == scores
    assert not any(name.startswith("self_play") for name in run.metrics()["name"])


def test_agents_with_continuous_actions_share_a_policy():
    assert train("--set env.kwargs.continuous_actions=true", "sac", SPREAD, steps=300) == 0
    assert set(rbi.Run("demo").episodes()["length"]) == {25}


def test_self_play_learns_to_beat_random_play():
    config = {"eval.episodes": 400, "eval.every": 10_000, "learner.compile": False}
    run = rbi.train("ppo", tictactoe_v3.env, config, steps=30_000, serial=True, seed=0, quiet=True)
    assert run.evaluations().query("step == step.max()")["score"].mean() > 0.3  # Random play: 0.


def test_the_mean_is_the_reward_against_whichever_opponent_is_named(tmp_path):
    assert train("--set eval.every=300", game=TIC_TAC_TOE) == 0
    assert train(algorithm="ppo", game=TIC_TAC_TOE) == 0
    own, other = runs()
    assert commands.rbi(f"export {other.path} --out {tmp_path}/other.safetensors") == 0
    weights = [other.path, tmp_path / "other.safetensors", "@best", f"{other.path}@last"]
    weights += [min(own.snapshots.iterdir())]
    for opponent in "random", f"{GAMES}:lowest_cell", *weights, PERFECT:
        report = evaluate(f"--opponent {opponent}")
        sides = report["outcomes"].values()
        assert [sum(side.values()) for side in sides] == [10, 10]
        assert report["mean"] == pytest.approx(sum(s["wins"] - s["losses"] for s in sides) / 20)
    assert [side["wins"] for side in sides] == [0, 0]
    assert report["mean"] < 0
    assert evaluate("--opponent self")["mean"] == 0  # Both sides of one game.


@pytest.mark.parametrize(
    "opponent, message",
    [
        (f"{GAMES}:always_the_first_cell", "which the action mask forbids"),
        (f"{GAMES}:no_action", "has to return an action of Discrete(9)"),
        (f"{GAMES}:AtOnce", "has to be a function"),
        ("nobody", "nobody"),
        ("pole", "Name an agent of the same game"),
    ],
)
def test_an_opponent_that_can_not_play_is_refused(opponent, message, capsys):
    assert train(game=TIC_TAC_TOE, steps=1) == 0
    assert commands.rbi("train ppo pole CartPole-v1 --serial --steps 1 --set eval.episodes=1") == 0
    assert commands.rbi(f"eval demo --opponent {opponent}") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "game, setting, message",
    [
        ("CartPole-v1", "self_play.enabled=true", "this environment has one"),
        ("CartPole-v1", "eval.opponent=random", "this environment has one"),
        (TIC_TAC_TOE, "eval.opponent=self", "could not be rated"),
        (TIC_TAC_TOE, "eval.opponent=best", '"file.py:name"'),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(game, setting, message, capsys):
    assert train(f"--set {setting}", game=game) == 2
    assert message in capsys.readouterr().err
    assert not runs()


def test_another_users_opponent_is_imported_only_with_permission(tmp_path, monkeypatch, capsys):
    assert train(f"--set eval.opponent={PERFECT}", game=TIC_TAC_TOE) == 0
    evaluate("")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    for command in ("eval demo", "resume demo --serial --steps 2000"):
        assert commands.rbi(command) == 2
        assert f"{PERFECT!r}. If you trust" in capsys.readouterr().err
    evaluate("--allow-import")


def test_the_pools_settings_get_a_warning_without_self_play(capsys):
    assert train("--set self_play.pool=3", game=f"{GAMES}:AtOnce") == 0
    assert "self_play.pool has no effect without" in capsys.readouterr().err


def test_the_examples_of_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, *_ = examples("several-agents.md", "sh")[0].splitlines()
    assert commands.rbi(f"{command.removeprefix('rbi ')} {SMALL} --serial --steps 256") == 0
    opponent, loop = examples("several-agents.md", "python")
    (tmp_path / "mine.py").write_text(opponent)
    assert evaluate("--opponent mine.py:leftmost")["opponent"] == "mine.py:leftmost"
    exec(loop, names := {})
    assert names["terminated"]
    assert not names["env"].agents


def test_a_game_is_filmed_and_recorded(tmp_path):
    assert train(game=TIC_TAC_TOE, steps=1) == 0
    assert commands.rbi(f"play demo --opponent {PERFECT} --video {tmp_path}/game.gif") == 0
    assert (tmp_path / "game.gif").stat().st_size > 1000
    assert commands.rbi(f"record demo --episodes 20 --out {tmp_path}/data") == 0
    assert commands.rbi(f"offline fit {tmp_path}/data --preset quick --serial --steps 256") == 0


def test_each_agent_of_a_users_loop_has_its_own_hidden_state():
    assert train(algorithm="r2d2", game=TIC_TAC_TOE, steps=1) == 0
    policy = rbi.load_policy("demo")
    first = policy.for_agent("player_1")
    assert first is policy.for_agent("player_1") is not policy.for_agent("player_2")
    policy.reset()
    assert first is not policy.for_agent("player_1")


def test_perfect_players_always_draw():
    env = tictactoe_v3.env()
    np.random.seed(0)
    for _ in range(20):
        env.reset()
        for _ in env.agent_iter():
            observation, reward, terminated, _, _ = env.last()
            assert reward == 0
            env.step(None if terminated else board_games.perfect_tic_tac_toe(observation))


@pytest.mark.parametrize(
    "moves, reply",
    [
        ("01010", 0),  # It blocks a column,
        ("00112", 3),  # and a row,
        ("0101016", 1),  # but prefers its own win,
        ("0112232335", 3),  # also on either diagonal.
        ("6554434331", 3),
    ],
)
def test_the_two_ply_search_wins_or_else_blocks(moves, reply):
    env = connect_four_v3.env()
    env.reset()
    for move in moves:
        env.step(int(move))
    assert {board_games.two_ply_connect_four(env.last()[0]) for _ in range(10)} == {reply}
