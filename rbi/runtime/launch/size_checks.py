"""Refuse sizes that can't work, before anything of that size is allocated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
from torch import Tensor, nn

from rbi.config.config import Config
from rbi.errors import RbiError
from rbi.experience.chunk import MAX_CHUNK_BYTES
from rbi.interfaces import AlgorithmBuilder, Spaces
from rbi.runtime.system.resources import tightest_memory
from rbi.text import in_bytes

_PROCESS_BYTES = 10**8
"""The least memory that a worker process takes once it has imported torch."""
_NETWORK_COPIES = 6
"""The weights, their gradients, the optimiser's two moments, and two copies in the store."""
_SLOT_BYTES = 8
"""The memory that an empty replay buffer takes for each step of its capacity."""


def require_workable_sizes(config: Config, algorithm: AlgorithmBuilder, spaces: Spaces) -> None:
    """Raise RbiError if the replay buffer, a chunk, a batch or the actors would not fit."""
    actors, batch_spec, stack = config.run.actors, algorithm.batch_spec, config.run.env.stack
    observation_bytes = sum(
        math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
        for spec in spaces.observations.values()
    )
    window_steps = batch_spec.burn_in + batch_spec.length + batch_spec.n_step
    if algorithm.replay:
        capacity = algorithm.replay.capacity
        needed_steps = actors.num_envs * (
            2 * actors.chunk_steps + stack + window_steps + batch_spec.stride
        )
        if needed_steps > capacity:
            raise RbiError(
                f"Two chunks, with a window for each environment, are {needed_steps:,} steps, "
                f"which do not fit a replay buffer of {capacity:,}. Raise replay.capacity, or "
                "lower actors.num_envs or actors.chunk_steps."
            )
        require_memory(
            capacity * _SLOT_BYTES, "The replay buffer's index", "Lower replay.capacity."
        )
        _require_room_for_vectors(min(capacity, config.run.steps), spaces)
    if (
        chunk_bytes := actors.num_envs * actors.chunk_steps * observation_bytes
    ) > MAX_CHUNK_BYTES // 2:
        raise RbiError(
            f"A chunk would hold {in_bytes(chunk_bytes)}, and the limit is "
            f"{in_bytes(MAX_CHUNK_BYTES // 2)}. Lower actors.num_envs or actors.chunk_steps."
        )
    if batch_spec.on_policy:
        states_per_sample = 1
    else:
        has_all = batch_spec.unrolled or batch_spec.all_observations
        states_per_sample = window_steps + 1 if has_all else 2
    require_memory(
        batch_spec.batch * states_per_sample * stack * observation_bytes,
        "A batch",
        "Lower batch or env.stack.",
    )
    if actors.count != "auto":
        require_memory(actors.count * _PROCESS_BYTES, "The actors", "Lower actors.count.")


def _require_room_for_vectors(steps: int, spaces: Spaces) -> None:
    """Refuse a replay buffer whose vectors exceed the machine's memory. Bytes may compress.

    A cgroup's lower limit only gets a warning, since a run may be stopped and given more.
    """
    sizes = {
        name: math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
        for name, spec in spaces.observations.items()
        if spec.dtype != "uint8"
    }
    if steps * (each := sum(sizes.values())) > psutil.virtual_memory().total:
        what = f"A replay buffer of {steps:,} steps, with {in_bytes(each)} of {', '.join(sizes)}"
        fitting = tightest_memory().free // (2 * each)
        require_memory(steps * each, f"{what} each,", f"Set replay.capacity to {fitting} or less.")


@contextmanager
def limiting_networks() -> Iterator[None]:
    """Raise RbiError once the networks built in the block are too large to train in memory.

    Parameters are counted as they are registered, when their pages still cost no memory.
    """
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
    """Raise RbiError, naming `what` and the `remedy`, if `size` bytes exceed the memory limit."""
    if size > (memory := tightest_memory()).total:
        raise RbiError(f"{what} would take {in_bytes(size)} or more, but {memory}. {remedy}")
