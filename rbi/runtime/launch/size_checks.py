"""Sizes that can't work, refused before anything of that size is made."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor, nn

from rbi.config.config import Config
from rbi.errors import RbiError
from rbi.experience.chunk import MOST_BYTES
from rbi.interfaces import AlgorithmBuilder, Spaces
from rbi.runtime.system.resources import tightest_memory
from rbi.text import in_bytes

_PROCESS_BYTES = 10**8
"""The least that a worker with torch takes for itself."""
_NETWORK_COPIES = 6
"""Weights, gradients, two moments, and two copies in the store."""
_SLOT_BYTES = 8
"""What replay takes for a step at its start, before it holds any."""


def require_workable_sizes(config: Config, algorithm: AlgorithmBuilder, spaces: Spaces) -> None:
    actors, batch_spec, stack = config.run.actors, algorithm.batch_spec, config.run.env.stack
    row = sum(
        math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
        for spec in spaces.observations.values()
    )
    span = batch_spec.burn_in + batch_spec.length + batch_spec.n_step
    if algorithm.replay:
        capacity = algorithm.replay.capacity
        need = actors.num_envs * (2 * actors.chunk_steps + stack + span + batch_spec.stride)
        if need > capacity:
            raise RbiError(
                f"Two chunks, with a window for each environment, are {need:,} steps, which "
                f"do not fit a replay of {capacity:,}. Raise replay.capacity, or "
                "lower --n-envs or actors.chunk_steps."
            )
        require_memory(capacity * _SLOT_BYTES, "Replay's index", "Lower replay.capacity.")
    if (chunk := actors.num_envs * actors.chunk_steps * row) > MOST_BYTES // 2:
        raise RbiError(
            f"A chunk would hold {in_bytes(chunk)}, and {in_bytes(MOST_BYTES // 2)} is the most. "
            "Lower --n-envs or actors.chunk_steps."
        )
    seen = 1 if batch_spec.on_policy else span + 1 if batch_spec.unrolled else 2
    require_memory(batch_spec.batch * seen * stack * row, "A batch", "Lower batch or env.stack.")
    if actors.count != "auto":
        require_memory(actors.count * _PROCESS_BYTES, "The actors", "Lower --n-actors.")


@contextmanager
def limiting_networks() -> Iterator[None]:
    """Parameters are counted as they are made: their pages cost nothing until they are filled."""
    total, limit = 0, tightest_memory().total

    def count(_module: nn.Module, _name: str, parameter: Tensor | None) -> None:
        nonlocal total
        total += 0 if parameter is None else _NETWORK_COPIES * parameter.nbytes
        if total > limit:
            require_memory(total, "Training this network", "Lower the sizes under `network`.")

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        if "allocate memory" not in str(error):
            raise
        raise RbiError(
            "This network does not fit the memory. Lower the sizes under `network`."
        ) from error


def require_memory(size: int, what: str, remedy: str) -> None:
    if size > (memory := tightest_memory()).total:
        raise RbiError(f"{what} would take {in_bytes(size)} or more, but {memory}. {remedy}")
