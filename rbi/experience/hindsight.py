"""Hindsight replay (Andrychowicz et al. 2017): what was reached stands in for what was wanted."""

import numpy as np

from rbi.envs.goals import ACHIEVED, DESIRED, GoalRules
from rbi.experience.ring import Ring
from rbi.interfaces import OBSERVATION, Array, Arrays, ReplayPlan

_ACHIEVED, _DESIRED = f"{OBSERVATION}/{ACHIEVED}", f"{OBSERVATION}/{DESIRED}"


def relabel(
    batch: Arrays,
    rows: Array,
    ring: Ring,
    plan: ReplayPlan,
    rules: GoalRules,
    rng: np.random.Generator,
) -> None:
    """Give a share of a batch other goals, in place. Its windows lie at `rows` [T + 1, B]."""
    chosen = np.flatnonzero(rng.random(rows.shape[1]) < plan.hindsight)
    if not len(chosen):
        return
    achieved, desired = ring.columns[_ACHIEVED], ring.columns[_DESIRED]
    goal = achieved[_later_row(ring, rows[1, chosen], plan.hindsight_steps, rng)]
    batch[_DESIRED][:, chosen] = goal[..., None]

    # A window's last step only leads to the observation that it bootstraps from.
    time, batch_spec = np.nonzero(np.logical_and.accumulate(batch["valid"][:-1, chosen]))
    steps = time, chosen[batch_spec]
    reached = rows[1:][steps]
    batch["reward"][steps] = rules.reward(achieved[reached], goal[batch_spec])
    # An end that the old goal brought about is undone; one of another cause stays.
    ended = batch["terminated"][steps]
    ended[ended] = ~rules.terminated(achieved[reached[ended]], desired[reached[ended]])
    batch["terminated"][steps] = ended | rules.terminated(achieved[reached], goal[batch_spec])


def _later_row(ring: Ring, rows: Array, most: int, rng: np.random.Generator) -> Array:
    """For each of `rows` [N], any of the `most` rows of its episode from there on, as if by lot."""
    path = ring.walk(ring.following, rows, most - 1)
    in_episode = np.logical_and.accumulate(~ring.columns["first"][path])
    return path[rng.integers(in_episode.sum(axis=0)), np.arange(len(rows))]
