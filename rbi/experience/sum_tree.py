"""Draws slots in proportion to their masses."""

import numpy as np

from rbi.interfaces import Array

# A wide tree is shallow, and it is numpy calls, not additions, that cost time.
_FAN_OUT = 32


class SumTree:
    """Parents are recomputed from their children in float64, so rounding never accumulates."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []
        while size > 1 or not self._levels:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, slots: Array) -> Array:
        return self._levels[0].reshape(-1)[slots]

    def set(self, slots: Array, masses: Array) -> None:
        if not (np.isfinite(masses).all() and (masses >= 0).all()):
            raise ValueError("A sum tree takes only finite masses of zero or more.")
        for level in self._levels:
            level.reshape(-1)[slots] = masses
            slots = np.unique(slots // _FAN_OUT)
            masses = level[slots].sum(axis=1)

    def find(self, quantiles: Array) -> Array:
        """The slots [B] at `quantiles` [B] of the total mass; never one whose mass is 0."""
        remaining = quantiles * self.total
        nodes = np.zeros(len(quantiles), np.int64)
        each = np.arange(len(quantiles))
        for level in reversed(self._levels):
            edges = level[nodes].cumsum(axis=1)
            remaining = np.minimum(remaining, np.nextafter(edges[:, -1], 0))
            child = (edges <= remaining[:, None]).sum(axis=1)
            remaining = remaining - np.where(child > 0, edges[each, child - 1], 0)
            nodes = nodes * _FAN_OUT + child
        return nodes
