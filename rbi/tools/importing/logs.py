"""`rbi import`: conversion of a user's own logged transitions to a data set."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.config.overrides import Override
from rbi.envs.conversion.actions import named_leaves
from rbi.envs.games import Game, find_game, make_single_env
from rbi.errors import RbiError
from rbi.experience.episodes import encode_episode
from rbi.experience.fields import BEHAVIOUR_LOG_PROB
from rbi.interfaces import OUTSIDE, Array, Arrays
from rbi.runs.data_set_writer import DataSetWriter, writing_data_set
from rbi.text import aligned
from rbi.tools.importing.columns import Columns, finite
from rbi.tools.importing.conversion import Converter, setting_of
from rbi.tools.importing.episodes import MISSING, Repair, Steps, differ, warn_of, whole_episodes
from rbi.tools.importing.log_spaces import arranged, infer_action_space, infer_observation_space
from rbi.tools.importing.ordering import Order, find_order
from rbi.tools.importing.roles import listed, part_name
from rbi.tools.importing.tables import Table

_log = logging.getLogger(__name__)


def import_logs(
    file: Path,
    out: Path,
    assignments: Sequence[str],
    game_name: str | None,
    overrides: Sequence[Override],
    show: Callable[[str], None],
) -> DataSetWriter:
    """Convert a file of transitions into a new data set at `out`, and return the closed writer.

    `assignments` are the values of --column. `show` gets the columns' roles, and the spaces.
    """
    game = find_game(game_name or _outside_name(file))
    columns = Columns(Table(file.expanduser()), assignments)
    roles = [[role, listed(names)] for role, names in columns.roles.items()]
    show(aligned([["Role", "Columns"], *roles], left=2))
    terminated, truncated = columns.ends()
    order = find_order(columns, terminated | truncated)
    observations, before, after = _observations(columns, order, terminated)
    actions = {name: finite(values, name) for name, values in columns.parts("action").items()}

    if game.id.startswith(OUTSIDE):
        overrides = [*overrides, *_inferred_spaces(observations, actions, overrides)]
    setting, env_settings = setting_of(game, overrides)
    with closing(make_single_env(game.id, env_settings)) as env:
        observation_space = _logged_space(env.observation_space, observations, game)
        action_space = env.action_space
    show(f"Observations: {observation_space!s:.300}\nActions: {action_space!s:.300}")

    converter = Converter(observation_space, action_space, game, setting.spaces, env_settings)
    rewards = columns.scalars("reward")
    fields = converter.steps(
        arranged(actions, action_space, "action"),
        np.zeros(columns.count) if rewards is None else rewards,
        terminated,
    )
    if (log_prob := columns.log_probabilities(_is_continuous(action_space))) is not None:
        fields[BEHAVIOUR_LOG_PROB] = log_prob
    batch = arranged(observations, observation_space, "observation")
    steps = Steps(
        observations=converter.observations(batch, len(next(iter(observations.values())))),
        before=before,
        after=after,
        fields={name: values[order.rows] for name, values in fields.items()},
        truncated=truncated[order.rows],
        first=order.first,
        after_gap=order.after_gap,
    )
    _warn_of_autoreset(steps)
    with writing_data_set(out, setting, [file.name]) as writer:
        for number, rows in enumerate(whole_episodes(steps, converter.repairs)):
            writer.add(0, encode_episode(number, rows))
        writer.contents.gaps = converter.repairs[Repair.GAP]
        writer.flush()
    warn_of(converter.repairs)
    if not writer.contents.episodes:
        raise RbiError(f"No step of {file} has a next observation. Check its columns' roles.")
    return writer


def _outside_name(file: Path) -> str:
    """Return the id of an environment that does not exist here, named after the file."""
    name = re.sub(r"\W+", "_", file.name.partition(".")[0], flags=re.ASCII).strip("_")
    return OUTSIDE + (name[:64] or "logs")


def _observations(columns: Columns, order: Order, terminated: Array) -> tuple[Arrays, Array, Array]:
    """Return the observations [M, ...] by column, and the indices `before` and `after` of `Steps`.

    Nothing is learnt from a terminal observation. So where one was not logged, the one before it
    stands in for it, and the step keeps its reward.
    """
    rows, has_next = order.rows, "next_observation" in columns.roles
    parts = columns.parts("observation", any_length=not has_next)
    parts = {name: finite(values, name) for name, values in parts.items()}
    if has_next:
        return _with_next(parts, columns, terminated), rows, rows + columns.count
    count, episodes = len(next(iter(parts.values()))), int(order.first.sum())
    if count == columns.count:
        is_last = np.roll(order.first | order.after_gap, -1)
        after = np.where(is_last, MISSING, np.roll(rows, -1))
        return parts, rows, np.where(is_last & terminated[rows], rows, after)
    if count != columns.count + episodes or (np.diff(rows) != 1).any():
        raise RbiError(
            f"There are {count:,} observations for {columns.count:,} steps in {episodes:,} "
            "episode(s). Give one for each step, or, in order, one more for each episode."
        )
    before = rows + np.cumsum(order.first) - 1
    return parts, before, before + 1


def _with_next(parts: Arrays, columns: Columns, terminated: Array) -> Arrays:
    """Return each column of the observations [N, ...], followed by that of the next ones."""
    following = columns.parts("next_observation")
    by_part = {part_name(name): name for name in following}
    if len(by_part) == len(following) and by_part.keys() == set(map(part_name, parts)):
        following = {by_part[key]: following[by_part[key]] for key in map(part_name, parts)}
    if [one.shape for one in parts.values()] != [one.shape for one in following.values()]:
        raise RbiError(
            f"The observation in {listed(list(parts))} and the next one in "
            f"{listed(list(following))} differ in shape. Choose them with --column."
        )
    joined = {}
    for (name, ours), (next_name, theirs) in zip(parts.items(), following.items(), strict=True):
        if theirs.dtype.kind == "f":
            is_empty = terminated & np.isnan(theirs).reshape(len(theirs), -1).all(axis=1)
            theirs = np.where(is_empty.reshape(-1, *[1] * (ours.ndim - 1)), ours, theirs)
        joined[name] = np.concatenate([ours, finite(theirs, next_name)])
    return joined


def _inferred_spaces(
    observations: Arrays, actions: Arrays, overrides: Sequence[Override]
) -> list[Override]:
    """Return an override for each of the two spaces that `overrides` do not give."""
    given: set[str] = set()
    for key, value, *_ in overrides:
        given |= set(value) if key == "env.kwargs" and isinstance(value, dict) else set()
        given |= {key.split(".")[2]} if key.startswith("env.kwargs.") else set()
    inferred = {}
    if "observation" not in given:
        inferred["env.kwargs.observation"] = infer_observation_space(observations)
    if "action" not in given:
        inferred["env.kwargs.action"] = infer_action_space(actions)
    return [Override(key, value, "The inferred space") for key, value in inferred.items()]


def _logged_space(space: spaces.Space[Any], observations: Arrays, game: Game) -> spaces.Space[Any]:
    """Return the environment's observation space, except that Atari's screens have any size."""
    shape = next(iter(observations.values())).shape[1:]
    sizes = tuple(size for size in shape if size != 1)
    return spaces.Box(0, 255, sizes, np.uint8) if game.is_atari and len(sizes) > 1 else space


def _is_continuous(space: spaces.Space[Any]) -> bool:
    leaves = (leaf for _, leaf, _ in named_leaves(space, None, "action"))
    return any(isinstance(leaf, spaces.Box) and leaf.low.dtype.kind == "f" for leaf in leaves)


def _warn_of_autoreset(steps: Steps) -> None:
    """Warn if every episode ends with the observation that the next one starts from."""
    (ends,) = np.nonzero(steps.first[1:] & (steps.after[:-1] != MISSING))
    firsts = steps.before[ends + 1]
    could_be_chance = not differ(steps.observations, firsts, np.roll(firsts, 1)).any()
    if not could_be_chance and not differ(steps.observations, steps.after[ends], firsts).any():
        _log.warning(
            "Each episode's last observation is also the next one's first. If they were logged "
            "from a vector environment that resets itself, log the true last observation, and no "
            "row for the reset. They are imported as they are."
        )
