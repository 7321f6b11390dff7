"""The games for tuning self-play."""

import numpy as np
import pytest

from scripts import in_a_row


def returns(env, choose):
    env.reset()
    ends = {}
    for agent in env.agent_iter():
        observation, ends[agent], terminated, _, _ = env.last()
        env.step(None if terminated else choose(observation, agent, env))
    return ends["first"], ends["second"]


@pytest.mark.parametrize(
    "game, moves, expected",
    [
        (in_a_row.small, [0, 1, 0, 1, 0, 1, 0], (1, -1)),
        (in_a_row.small, [0, 1, 1, 2, 3, 2, 2, 3, 0, 3, 3], (1, -1)),
        (in_a_row.large, [0, 4, 4, 5, 5, 3, 1, 2], (-1, 1)),  # A row does not wrap around.
    ],
)
def test_four_in_a_line_end_the_game(game, moves, expected):
    left = iter(moves)
    assert returns(game(), lambda *_: next(left)) == expected
    assert list(left) == []


def test_perfect_players_draw_the_small_game():
    np.random.seed(0)
    assert {returns(in_a_row.small(), in_a_row.search) for _ in range(5)} == {(0, 0)}
