"""Independent random streams, all derived from a run's one seed."""

import zlib

import numpy as np

from rbi.interfaces import Array


def generator(seed: int, purpose: str, *place: int) -> np.random.Generator:
    """The same arguments give the same stream; any other gives an unrelated one."""
    key = (zlib.crc32(purpose.encode()), *place)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def env_seeds(rng: np.random.Generator, count: int) -> Array:
    """One seed [E] for each environment: ALE's streams overlap if it is given a single one."""
    return rng.integers(2**31 - 1, size=count, dtype=np.int32)
