"""Reads the columns of each role of a log, and checks their values."""

import logging
from collections.abc import Sequence

import numpy as np

from rbi.errors import RbiError
from rbi.interfaces import Array
from rbi.tools.importing.roles import Roles, find_roles, listed
from rbi.tools.importing.tables import Table

_ROUNDING = 1e-5
_log = logging.getLogger(__name__)


class Columns:
    """A log's columns by their roles. Every array [N, ...] is in the order of the file."""

    def __init__(self, table: Table, assignments: Sequence[str]) -> None:
        self._table = table
        self.roles: Roles = find_roles(table.names, assignments)
        self.count = len(table.numbers(self.roles["action"][0]))
        """The number of steps."""
        if not self.count:
            raise RbiError(f"{table.path} has no rows. Give one for each step.")
        self._imitation: dict[str, Array] = {}
        if self.roles["action"] == ["acts"] and {"indices", "terminal"} <= set(table.names):
            self.roles |= {"first": ["indices"], "terminated": ["terminal"]}
            self._imitation = self._imitation_flags()
        used = {name for names in self.roles.values() for name in names}
        if unused := [name for name in table.names if name not in used]:
            _log.warning("These columns are not used: %s. See --column.", listed(unused))

    def parts(self, role: str, any_length: bool = False) -> dict[str, Array]:
        """Return the values of each of a role's columns, by name. They may hold NaN."""
        parts = {name: self._table.numbers(name) for name in self.roles[role]}
        count = len(next(iter(parts.values()))) if any_length else self.count
        return {name: _with_rows(values, count, name) for name, values in parts.items()}

    def scalars(self, role: str) -> Array | None:
        """Return a role's finite numbers [N], or None if no column has the role."""
        if role not in self.roles:
            return None
        ((name, values),) = self.parts(role).items()
        if values.size != self.count:
            raise RbiError(
                f"{name!r} has the shape {values.shape}, but the {role} is one value for each "
                "step. Save each step, of each environment, as a row of its own."
            )
        return finite(values.ravel(), name)

    def flags(self, role: str) -> Array | None:
        """Return a role's booleans [N], or None if no column has the role."""
        if role in self._imitation:
            return self._imitation[role]
        if (values := self.scalars(role)) is None:
            return None
        self.require(role, values, (values == 0) | (values == 1), "Give true, false, 1 or 0.")
        return values.astype(bool)

    def groups(self, *roles: str) -> Array:
        """Number the rows [N] by their ids in these roles' columns, in the order of appearance."""
        groups = np.zeros(self.count, np.int64)
        for name in (name for role in roles for name in self.roles.get(role, ())):
            labels = _with_rows(self._table.labels(name), self.count, name)
            pairs = groups * self.count + labels
            _, first_rows, groups = np.unique(pairs, return_index=True, return_inverse=True)
            groups = first_rows[groups]
        return groups

    def ends(self) -> tuple[Array, Array]:
        """Return `terminated` [N] and `truncated` [N], from whichever of them and `done` exist."""
        terminated, truncated, done = map(self.flags, ("terminated", "truncated", "done"))
        never = np.zeros(self.count, bool)
        if terminated is None and done is None:
            _log.warning("No column says where an episode terminated, so all count as truncated.")
        elif terminated is None and truncated is None:
            _log.warning(
                "%r does not tell a terminal state from a time limit, and is read as terminated. "
                "If episodes end only by a time limit, give --column truncated=%s.",
                *self.roles["done"] * 2,
            )
        if done is not None and terminated is None:
            terminated = done if truncated is None else done & ~truncated
        elif done is not None and truncated is None:
            truncated = done
        elif done is not None and terminated is not None and truncated is not None:
            remedy = "It is neither terminated nor truncated. Leave it out with --column done=."
            self.require("done", done, ~done | terminated | truncated, remedy)
        terminated = never if terminated is None else terminated
        return terminated, (never if truncated is None else truncated) & ~terminated

    def log_probabilities(self, are_densities: bool) -> Array | None:
        """Return the behaviour policy's log-probability [N] of each action, if it was logged."""
        plain, log = self.scalars("probability"), self.scalars("log_probability")
        if log is not None and not are_densities:
            remedy = "That is above 0. If it is no logarithm, give --column probability=NAME."
            self.require("log_probability", log, log <= _ROUNDING, remedy)
        if plain is not None:
            remedy = (
                "An action that was taken has a probability above 0 and at most 1. For a "
                "logarithm, give --column log_probability=NAME."
            )
            fits = (plain > 0) & (are_densities | (plain <= 1 + _ROUNDING))
            self.require("probability", plain, fits, remedy)
            if log is None:
                log = np.log(plain, dtype=float)
            remedy = "The log-probability differs. Leave one out, as with --column probability=."
            self.require("probability", plain, np.isclose(plain, np.exp(log), 1e-2, 1e-3), remedy)
        if log is None:
            return None
        return (log if are_densities else np.minimum(log, 0)).astype(np.float32)

    def require(self, role: str, values: Array, fits: Array, remedy: str) -> None:
        """Raise an RbiError that names the first row of `values` [N] where `fits` [N] is false."""
        _require(self.roles[role][0], values, fits, remedy)

    def _imitation_flags(self) -> dict[str, Array]:
        """Read the `imitation` library's `indices` and `terminal`, which go by episode."""
        starts, terminal = self._table.numbers("indices"), self._table.numbers("terminal")
        edges = np.concatenate([[0], starts.ravel(), [self.count]]).astype(int)
        if terminal.shape != (len(edges) - 1,) or (np.diff(edges) < 1).any():
            raise RbiError(
                "'indices' has to give the first step of each episode after the first, and "
                "'terminal' one flag for each episode. Save the trajectories again."
            )
        first, terminated = np.zeros((2, self.count), bool)
        first[edges[:-1]], terminated[edges[1:] - 1] = True, terminal
        return {"first": first, "terminated": terminated}


def finite(values: Array, name: str) -> Array:
    """Return the values [N, ...] of a column, or raise RbiError if one is missing or infinite."""
    if values.dtype.kind == "f":
        is_small = np.abs(values) <= np.finfo(np.float32).max
        fits = np.asarray(is_small.reshape(len(values), -1).all(axis=1))
        _require(name, values, fits, "Give finite numbers, with none missing, or remove the row.")
    return values


def _require(name: str, values: Array, fits: Array, remedy: str) -> None:
    if len(wrong := np.flatnonzero(~fits)):
        others = f", and wrong in {len(wrong) - 1:,} more" if len(wrong) > 1 else ""
        raise RbiError(
            f"{name!r} is {values[wrong[0]]!s:.80} in row {wrong[0] + 1:,}{others}. {remedy}"
        )


def _with_rows(values: Array, count: int, name: str) -> Array:
    if len(values) != count:
        raise RbiError(f"{name!r} has {len(values):,} rows, and not {count:,}. Make them line up.")
    return values
