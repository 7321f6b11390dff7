"""Cuts imported steps into whole episodes, and counts what had to be mended on the way."""

import enum
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rbi.interfaces import MASK, Array, Arrays

MISSING = -1
"""In place of the index of an observation that was not logged."""

_BLOCK_BYTES = 2**24
_log = logging.getLogger(__name__)


class Repair(enum.Enum):
    """A kind of fault in imported data, with the warning that gives its count."""

    AFTER_THE_END = (
        "{} episode(s) are marked as ended before their last step. Each is cut at its first end, "
        "and the steps after it are dropped."
    )
    NO_LAST_OBSERVATION = (
        "{} episode(s) lack the observation after their last step. That step is dropped, and the "
        "episode counts as truncated."
    )
    NOT_LINED_UP = (
        "{} episode(s) are left out, because their numbers of observations, actions, rewards and "
        "flags do not line up."
    )
    GAP = (
        "In {} place(s), a step does not follow from the one before it: the step number jumps, or "
        "the observation is not that step's next observation. The episode is cut there and counts "
        "as truncated, and the rest is an episode of its own."
    )
    CLIPPED = "{} action(s) lie outside the bounds of the action space, and are clipped."


def warn_of(repairs: Counter[Repair]) -> None:
    """Log one warning for each kind of repair that was made."""
    for kind in Repair:
        if repairs[kind]:
            _log.warning("%s", kind.value.format(f"{repairs[kind]:,}"))


@dataclass(frozen=True, kw_only=True)
class Steps:
    """N converted steps in their order, with the observations [M, ...] that they refer to."""

    observations: Arrays
    before: Array
    """[N], the index of the observation that each action was taken at."""
    after: Array
    """[N], the index of the observation that each action led to, or `MISSING`."""
    fields: Arrays
    """What is stored of each step, [N, ...]: at least `action`, `reward` and `terminated`."""
    truncated: Array
    first: Array
    """[N], whether the step is the first of what its source takes for one episode."""
    after_gap: Array
    """[N], whether the source says that steps are missing before this one."""


def whole_episodes(steps: Steps, repairs: Counter[Repair]) -> Iterator[Arrays]:
    """Yield the rows [T + 1, ...] of each episode, and add to the counts in `repairs`.

    No episode goes on after its end, or joins two steps that did not follow each other.
    """
    ends = steps.fields["terminated"] | steps.truncated
    episode = np.cumsum(steps.first) - 1
    earlier_ends: Array = np.cumsum(ends) - ends
    is_over = earlier_ends > earlier_ends[steps.first][episode]
    repairs[Repair.AFTER_THE_END] += len(np.unique(episode[is_over]))

    is_open = (steps.after == MISSING) & ~is_over
    repairs[Repair.NO_LAST_OBSERVATION] += int(is_open.sum())

    goes_on = ~steps.first & ~is_over
    is_gap = goes_on & steps.after_gap
    (rows,) = np.nonzero(goes_on & ~np.roll(is_open, 1))
    is_gap[rows] |= differ(steps.observations, steps.after[rows - 1], steps.before[rows])
    repairs[Repair.GAP] += int(is_gap.sum())

    (kept,) = np.nonzero(~is_over & ~is_open)
    (starts,) = np.nonzero((steps.first | is_gap | np.roll(is_open, 1))[kept])
    for start, end in zip(starts, np.append(starts, len(kept))[1:], strict=True):
        yield _rows(steps, kept[start], kept[end - 1] + 1)


def differ(observations: Arrays, ours: Array, theirs: Array) -> Array:
    """Return whether the observations at the indices `ours` [N] differ from those at `theirs`."""
    result = np.zeros(len(ours), bool)
    (compared,) = np.nonzero(ours != theirs)
    for values in observations.values():
        blocks = 1 + len(compared) * values[0].nbytes // _BLOCK_BYTES
        for block in np.array_split(compared, blocks):
            unequal = values[ours[block]] != values[theirs[block]]
            result[block] |= unequal.any(axis=tuple(range(1, values.ndim)))
    return result


def _rows(steps: Steps, start: int, end: int) -> Arrays:
    """Return the steps from `start` to `end` as an actor would have written them."""
    seen = np.concatenate([steps.before[start : start + 1], steps.after[start:end]])
    rows = {name: values[seen] for name, values in steps.observations.items()}
    for name, values in steps.fields.items():
        rows[name] = np.zeros((len(seen), *values.shape[1:]), values.dtype)
        rows[name][1:] = values[start:end]
    if MASK in rows:  # No action follows a terminal state.
        rows[MASK][-1] |= rows["terminated"][-1]
    return rows | {"life_lost": np.zeros(len(seen), bool), "first": np.arange(len(seen)) == 0}
