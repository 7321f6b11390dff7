"""Opponents for PettingZoo's tic-tac-toe and Connect Four, for `rbi eval --opponent`.

Each chooses at random among its best moves.

Usage: rbi eval RUN --opponent scripts/board_games.py:perfect_tic_tac_toe
       rbi eval RUN --opponent scripts/board_games.py:two_ply_connect_four
"""

import functools
from collections.abc import Mapping

import numpy as np

from rbi.interfaces import Array

_LINES = (0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)
"""The three cells of each line of tic-tac-toe, as bits."""
_ROWS, _COLUMNS = 6, 7


def perfect_tic_tac_toe(observation: Mapping[str, Array]) -> int:
    """Search the whole game."""
    mine, theirs = (2 ** np.arange(9) @ observation["observation"].reshape(9, 2)).tolist()
    cells = np.flatnonzero(observation["action_mask"]).tolist()
    return _any_best({cell: -_value(theirs, mine | 1 << cell) for cell in cells})


def two_ply_connect_four(observation: Mapping[str, Array]) -> int:
    """Search its own move and the reply: win if it can, and else leave no win if it can."""
    board = observation["observation"] @ np.array([1, -1])
    values = {}
    for column in np.flatnonzero(board[0] == 0).tolist():
        after, wins = _drop(board, column, 1)
        replies = np.flatnonzero(after[0] == 0).tolist()
        loses = any(_drop(after, reply, -1)[1] for reply in replies)
        values[column] = 1 if wins else -loses
    return _any_best(values)


@functools.cache
def _value(mover: int, other: int) -> int:
    """Return the result of perfect play for the side that is to move: 1, 0 or -1."""
    if any(other & line == line for line in _LINES):
        return -1
    free = [1 << cell for cell in range(9) if not (mover | other) >> cell & 1]
    return max((-_value(other, mover | bit) for bit in free), default=0)


def _drop(board: Array, column: int, piece: int) -> tuple[Array, bool]:
    """Return the board [6, 7] after a move, and whether that move makes four in a line."""
    after, row = board.copy(), _ROWS - 1 - np.count_nonzero(board[:, column])
    after[row, column] = piece
    diagonals = after.diagonal(column - row), after[:, ::-1].diagonal(_COLUMNS - 1 - column - row)
    lines = (after[row], after[:, column], *diagonals)
    return after, any(b"\1\1\1\1" in (line == piece).tobytes() for line in lines)


def _any_best(values: Mapping[int, int]) -> int:
    best = [move for move, value in values.items() if value == max(values.values())]
    return int(np.random.choice(best))  # An evaluation seeds numpy's global generator.
