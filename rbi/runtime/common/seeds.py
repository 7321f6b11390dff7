"""Independent random generators, all derived from a run's one seed."""

import zlib

import numpy as np

from rbi.interfaces import Array


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Return a generator for a purpose. Equal arguments give equal, others independent streams."""
    key = (zlib.crc32(purpose.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def learner_generator(seed: int) -> tuple[np.random.Generator, int]:
    """Return the generator of a run's batches, and the seed of its learner's torch."""
    rng = generator(seed, "learner")
    return rng, int(rng.integers(2**62))


def env_seeds(rng: np.random.Generator, count: int) -> Array:
    """Return a seed [E] for each environment. ALE's streams overlap if they share one seed."""
    return rng.integers(2**31 - 1, size=count, dtype=np.int32)
