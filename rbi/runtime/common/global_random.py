"""The global generators of Python, numpy and torch, which many environments use."""

import random
from typing import Any, Self

import numpy as np
import torch


def seed_globals(rng: np.random.Generator, with_torch: bool = True) -> None:
    """Seed this process's global generators from `rng`."""
    for_python, for_numpy, for_torch = rng.integers(2**32, size=3).tolist()
    random.seed(for_python)
    np.random.seed(for_numpy)
    if with_torch:
        torch.default_generator.manual_seed(for_torch)


class GlobalRandomState:
    """Within its `with` blocks, the global generators follow a sequence that `rng` has seeded.

    Each block goes on where the last one ended, and leaves the state outside it as it was.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        outside = _state()
        seed_globals(rng)
        self._other = _exchange(outside)

    def __enter__(self) -> Self:
        self._other = _exchange(self._other)
        return self

    def __exit__(self, *_: object) -> None:
        self._other = _exchange(self._other)


def _state() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()


def _exchange(state: tuple[Any, ...]) -> tuple[Any, ...]:
    """Put a state in place, and return the one that it replaces."""
    before = _state()
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(state[2])
    return before
