"""Hindsight experience replay (HER; Andrychowicz et al. 2017), with the "future" strategy."""

from functools import partial

import numpy as np

from rbi.envs.goals import ACHIEVED, DESIRED, GoalFunctions
from rbi.experience.ring import Ring
from rbi.interfaces import OBSERVATION, Array, Arrays, ReplayPlan

_ACHIEVED, _DESIRED = f"{OBSERVATION}/{ACHIEVED}", f"{OBSERVATION}/{DESIRED}"


def relabel(
    batch: Arrays,
    rows: Array,
    ring: Ring,
    plan: ReplayPlan,
    rules: GoalFunctions,
    rng: np.random.Generator,
) -> None:
    """Replace some of a batch's desired goals, in place, by goals that were achieved later.

    Each window is relabelled with probability `plan.hindsight`, and its rewards and terminations
    are recomputed for the new goal. `rows` [T + 1, B] are the windows' slots in `ring`.
    """
    chosen = np.flatnonzero(rng.random(rows.shape[1]) < plan.hindsight)
    if not len(chosen):
        return
    achieved, desired = partial(ring.at, _ACHIEVED), partial(ring.at, _DESIRED)
    goal = achieved(_sample_future_row(ring, rows[1, chosen], plan.hindsight_steps, rng))
    batch[_DESIRED][:, chosen] = goal[..., None]

    # A window's last step only leads to the observation that it bootstraps from.
    time, window = np.nonzero(np.logical_and.accumulate(batch["valid"][:-1, chosen]))
    steps = time, chosen[window]
    next_rows = rows[1:][steps]
    batch["reward"][steps] = rules.reward(achieved(next_rows), goal[window])
    # Undo a termination that the old goal caused, but keep one that had another cause.
    ended = batch["terminated"][steps]
    ended[ended] = ~rules.terminated(achieved(next_rows[ended]), desired(next_rows[ended]))
    batch["terminated"][steps] = ended | rules.terminated(achieved(next_rows), goal[window])


def _sample_future_row(ring: Ring, rows: Array, horizon: int, rng: np.random.Generator) -> Array:
    """Sample, for each of `rows` [N], one of the `horizon` rows from there on in its episode."""
    path = ring.walk(ring.following, rows, horizon - 1)
    in_episode = np.logical_and.accumulate(~ring.columns["first"][path])
    return path[rng.integers(in_episode.sum(axis=0)), np.arange(len(rows))]
