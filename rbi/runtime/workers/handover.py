"""Hand a launch's own workers the objects and Gymnasium ids that only the calling process has.

They are pickled into a file without a name, whose descriptor the workers inherit. So no pickle is
stored, and a worker loads none but its parent's.
"""

import dataclasses
import functools
import mmap
import pickle
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rbi.envs.suites.extras import BULLET_IDS
from rbi.errors import RbiError
from rbi.imports import find_named, given_objects, is_in_memory, short_reference


def needs_caller(name: str) -> bool:
    """Return whether another process could not find this reference or Gymnasium id by itself."""
    if spec := gymnasium.registry.get(name):
        packages = ("gymnasium.", "ale_py.")
        return name not in BULLET_IDS and not str(spec.entry_point).startswith(packages)
    return is_in_memory(name)


def pack(names: Collection[str]) -> bytes:
    """Pickle what workers need in order to find `names`, which are references or Gymnasium ids.

    With an object come all registered ids, since it may call `gymnasium.make` with any of them.
    """
    script = getattr(sys.modules["__main__"], "__file__", None)
    objects, specs = {}, {}
    for name in names:
        if needs_caller(name):
            is_id = name in gymnasium.registry
            try:
                if is_id:
                    specs[name] = _pickled_spec(gymnasium.registry[name])
                else:
                    objects[name] = cloudpickle.dumps(find_named(name))
            except RbiError:
                raise
            except Exception as error:
                raise RbiError(
                    f"{short_reference(name)} can't be handed to the actor processes, since it, or "
                    f"a variable that it uses, can't be pickled: {error}. Create that inside the "
                    "function or the class, move them to a file, or pass serial=True."
                ) from error
        elif script and name.startswith(f"{script}:"):
            # Workers import the script, and need this only if it is defined under the main guard.
            with suppress(Exception):
                objects[name] = cloudpickle.dumps(find_named(name))
    for name, spec in gymnasium.registry.items():
        if name in names or objects:
            with suppress(Exception):  # An id that the run may never use must not stop it.
                specs[name] = specs.get(name) or _pickled_spec(spec)
    return pickle.dumps((objects, specs)) if objects or specs else b""


def unpack(descriptor: int) -> None:
    """Make available in this process what `pack` has written to the file at `descriptor`."""
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
        objects, specs = pickle.loads(data)
    for name, pickled in objects.items():
        # Loading may import torch, which an evaluator puts off until its first job.
        given_objects[name] = functools.cache(functools.partial(pickle.loads, pickled))
    # A package registers its ids once more when it is imported here.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for name, pickled in specs.items():
        with suppress(Exception):
            gymnasium.registry[name] = pickle.loads(pickled)


def _pickled_spec(spec: EnvSpec) -> bytes:
    """Pickle a registration, together with any class that it names as `__main__:Name`."""
    for key in ("entry_point", "vector_entry_point"):
        if str(name := getattr(spec, key)).startswith("__main__:"):
            spec = dataclasses.replace(spec, **{key: load_env_creator(name)})  # type: ignore[arg-type]
    return cloudpickle.dumps(spec)
