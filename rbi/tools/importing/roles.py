"""Decides which columns of a log are its observations, actions, rewards and so on."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from rbi.errors import RbiError, did_you_mean

Roles: TypeAlias = dict[str, list[str]]
"""The columns of each role that has any."""

_OBSERVATION = ("observation", "observations", "obs", "state", "states")
_NEXT = ("next_{}", "new_{}", "{}_next")
_POLICY = ("", "action_", "behaviour_", "behavior_")
# Not is_first or is_terminal: in RLDS and Dreamer they describe an observation, and not a step.
USUAL_NAMES = {
    "observation": _OBSERVATION,
    "next_observation": tuple(form.format(name) for form in _NEXT for name in _OBSERVATION),
    "action": ("action", "actions", "act", "acts"),
    "reward": ("reward", "rewards", "rew", "rews"),
    "terminated": ("terminated", "terminateds", "terminal", "terminals", "termination",
                   "terminations"),
    "truncated": ("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones", "episode_terminals"),
    "first": ("first", "episode_start", "episode_starts"),
    "environment": ("env_id", "env_index", "env_idx", "agent_id", "agent_index"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index", "eps_id", "ep",
                "trajectory_id", "traj_id"),
    "step": ("step", "step_id", "step_index", "timestep", "time_step", "t"),
    "probability": ("propensity", "pscore",
                    *(who + what for who in _POLICY for what in ("prob", "probs", "probability"))),
    "log_probability": ("infos/action_log_probs",
                        *(who + what for who in _POLICY
                          for what in ("logp", "logprob", "logprobs", "log_prob", "log_probs",
                                       "log_probability"))),
}  # fmt: skip
_SEVERAL_COLUMNS = ("observation", "next_observation", "action", "environment", "episode")
_REQUIRED = ("observation", "action", "reward")


def find_roles(columns: Sequence[str], assignments: Sequence[str]) -> Roles:
    """Return the roles that `--column` assigns, and the others by their usual names."""
    roles: Roles = {}
    for role, names in (_assigned(text, columns) for text in assignments):
        if roles.setdefault(role, names) != names:
            raise RbiError(f"--column gives {role} twice. Give it once, with commas between names.")
    taken = {name for names in roles.values() for name in names}
    free = [name for name in columns if name not in taken]
    if following := _next_of(roles.get("observation", ()), free):
        roles.setdefault("next_observation", following)
    for role, usual in USUAL_NAMES.items():
        if role in roles:
            continue
        found = [group for name in usual for group in _groups(name, free, role)]
        if len(found) > 1 and role != "environment":
            raise RbiError(
                f"The {role} could be {' or '.join(map(listed, found))}. Choose with "
                f"--column {role}=NAME, or take none with --column {role}=."
            )
        roles[role] = [name for group in found for name in group]
        if not found and role in _REQUIRED:
            raise RbiError(
                f"No column has a usual name for the {role}, such as {usual[0]!r}. Name it with "
                f"--column {role}=NAME. The columns are {', '.join(columns):.500}."
                + (" For rewards of 0, give --column reward=." if role == "reward" else "")
            )
    return {role: roles[role] for role in USUAL_NAMES if roles[role]}


def part_name(column: str) -> str:
    """Return `camera` for a column such as `obs/camera` or `obs.camera`, and else ""."""
    match = re.fullmatch(r"[^./]+[./](?!\d+$)(.+)", column)
    return match[1] if match else ""


def listed(columns: Sequence[str]) -> str:
    """Return column names with commas between them, leaving out the middle of a long list."""
    if len(columns) > 12:
        return f"{', '.join(columns[:3])}, ..., {columns[-1]} ({len(columns):,} columns)"
    return ", ".join(columns)


def _assigned(text: str, columns: Sequence[str]) -> tuple[str, list[str]]:
    """Parse `ROLE=NAME,NAME`, in which a name may also stand for its numbered columns."""
    role, equals, names = (part.strip() for part in text.partition("="))
    if not equals or role not in USUAL_NAMES:
        raise RbiError(
            f"--column {text} is not of the form ROLE=NAME.{did_you_mean(role, USUAL_NAMES)} "
            f"The roles are {', '.join(USUAL_NAMES)}."
        )
    chosen = []
    for name in [names] if names in columns else filter(None, map(str.strip, names.split(","))):
        groups = [[name]] if name in columns else _groups(_plain(name), columns, role)
        if len(groups) != 1:
            raise RbiError(
                f"--column {text}: there is no column {name!r}.{did_you_mean(name, columns)} "
                f"The columns are {', '.join(columns):.500}."
            )
        chosen += groups[0]
    if len(chosen) > 1 and role not in _SEVERAL_COLUMNS:
        raise RbiError(f"--column {text}: the {role} is one column. Name only that.")
    if not chosen and role in ("observation", "action"):
        raise RbiError(f"--column {text}: every step needs an {role}. Name its column.")
    return role, chosen


def _groups(name: str, columns: Sequence[str], role: str) -> list[list[str]]:
    """Return each way to read `name`: as a column, as numbered columns, or as named parts."""
    groups = [[column] for column in columns if _plain(column) == name]
    if role not in ("observation", "next_observation", "action"):
        return groups
    pattern = re.compile(rf"{re.escape(name)}[_./\[]?(\d+)\]?")
    matches = ((pattern.fullmatch(_plain(column)), column) for column in columns)
    if numbered := sorted((int(match[1]), column) for match, column in matches if match):
        numbers, names = map(list, zip(*numbered, strict=True))
        if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            raise RbiError(
                f"The columns {listed(names)} are not numbered one by one from 0 or 1. Name the "
                f"right ones, in order, with --column {role}=NAME,NAME."
            )
        groups.append(names)
    starts = (f"{name}/", f"{name}.")
    parts = [one for one in columns if _plain(one).startswith(starts) and part_name(one)]
    return [*groups, parts] if parts else groups


def _next_of(observation: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return the columns such as `next_x` and `next_y`, if all of `x` and `y` have one."""
    by_plain = {_plain(column): column for column in columns}
    for form in _NEXT:
        wanted = [form.format(_plain(name)) for name in observation]
        if all(name in by_plain for name in wanted):
            return [by_plain[name] for name in wanted]
    return []


def _plain(name: str) -> str:
    """Return a name in lower case with underscores, so that `Next Obs` matches `next_obs`."""
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
