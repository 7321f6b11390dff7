"""Puts the rows of a log in order, and finds where its episodes start."""

from typing import NamedTuple

import numpy as np

from rbi.interfaces import Array
from rbi.tools.importing.columns import Columns


class Order(NamedTuple):
    """A log's N steps, episode after episode."""

    rows: Array
    """[N], the row of the file that each step is in."""
    first: Array
    """[N], whether the step starts an episode."""
    after_gap: Array
    """[N], whether the step's number is not the one after that of the step before it."""


def find_order(columns: Columns, ends: Array) -> Order:
    """Order a log's steps, given which of its rows [N] are terminated or truncated.

    With episode ids, rows are sorted by their step numbers. Without, they keep their order within
    each environment, and an episode starts after an end or where the step number starts again.
    """
    groups, numbers = columns.groups("environment", "episode"), columns.scalars("step")
    has_ids = "episode" in columns.roles
    if numbers is not None:
        remedy = "Steps are counted in whole numbers. To keep the file's order: --column step=."
        columns.require("step", numbers, numbers % 1 == 0, remedy)
        numbers = numbers.astype(np.int64)
    rows = np.lexsort([numbers, groups] if has_ids and numbers is not None else [groups])
    first = np.diff(groups[rows], prepend=-1) != 0
    if not has_ids:
        first[1:] |= ends[rows[:-1]]
    after_gap = np.zeros(columns.count, bool)
    if numbers is not None:
        increase = np.diff(numbers[rows], prepend=0)
        after_gap = increase != 1
        if has_ids:
            remedy = (
                "Its episode has that step already. Remove the repeated rows, or name all the "
                "columns that identify an episode, as in --column episode=worker,episode."
            )
            columns.require("step", numbers, (first | (increase != 0))[np.argsort(rows)], remedy)
        else:
            first |= numbers[rows] == numbers.min()
    if (marked := columns.flags("first")) is not None:
        first |= marked[rows]
    return Order(rows, first, after_gap & ~first)
