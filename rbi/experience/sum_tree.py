"""The sum tree, with which prioritised replay samples slots in proportion to their masses."""

import math

import numpy as np

from rbi.interfaces import Array

# A wide tree is shallow, and it is numpy calls, not additions, that cost time.
_FAN_OUT = 32
_ROOT_FAN_OUT = 4096
"""The root can be far wider, since a whole batch shares its cumulative sum."""
_ONES = np.ones(_FAN_OUT)


class SumTree:
    """A tree whose leaves hold each slot's mass, and whose nodes hold their children's sum.

    Parents are recomputed from their children in float64, so rounding errors never accumulate.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []
        while size > _ROOT_FAN_OUT or not self._levels:
            size = math.ceil(size / _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self._root = np.zeros(size)

    @property
    def total(self) -> float:
        """The sum of all masses."""
        return float(self._root.sum())

    def get(self, slots: Array) -> Array:
        """Return the masses [N] of `slots` [N]."""
        return self._levels[0].reshape(-1)[slots]

    def set(self, slots: Array, masses: Array) -> None:
        """Set the masses [N] of `slots` [N], and update their ancestors."""
        if not (masses.min(initial=0) >= 0 and masses.max(initial=0) < np.inf):
            raise ValueError("A sum tree takes only finite masses of zero or more.")
        for level in self._levels:
            level.reshape(-1)[slots] = masses
            slots = slots // _FAN_OUT
            # Duplicate parents do no harm, so only adjacent ones, which are cheap to find, go.
            slots = np.concatenate([slots[:1], slots[1:][slots[1:] != slots[:-1]]])
            masses = level[slots] @ _ONES
        self._root[slots] = masses

    def find(self, quantiles: Array) -> Array:
        """Return the slots [B] at `quantiles` [B] of the cumulative mass.

        A slot whose mass is 0 is never returned.
        """
        edges = np.zeros(1 + len(self._root))
        self._root.cumsum(out=edges[1:])
        remaining = np.minimum(quantiles * edges[-1], np.nextafter(edges[-1], 0))
        nodes = edges.searchsorted(remaining, side="right") - 1
        remaining -= edges[nodes]
        batch_index = np.arange(len(quantiles))
        edges = np.zeros((len(quantiles), 1 + _FAN_OUT))
        for level in reversed(self._levels):
            level[nodes].cumsum(axis=1, out=edges[:, 1:])
            remaining = np.minimum(remaining, np.nextafter(edges[:, -1], 0))
            child = (edges > remaining[:, None]).argmax(axis=1) - 1
            remaining -= edges[batch_index, child]
            nodes = nodes * _FAN_OUT + child
        return nodes
