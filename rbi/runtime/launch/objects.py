"""Give the objects that `rbi.train` is called with a reference, by which a config can name them."""

import functools
import io
import pickle
import re
import secrets
import sys
from types import ModuleType
from typing import Any

import cloudpickle

from rbi.envs.factory import is_environment
from rbi.errors import RbiError
from rbi.imports import IN_MEMORY, given_objects


def reference_to(given: Any) -> str:
    """Return the `source:name` of a class, a function or an environment. A string is unchanged.

    An object without a name to import it by is kept in `given_objects`, where `load_policy` and
    `watch` find it for as long as this process lives.
    """
    if isinstance(given, str):
        return given
    name = getattr(given, "__qualname__", "")
    module = sys.modules.get(getattr(given, "__module__", ""))
    if module and getattr(module, name, None) is given:
        file = getattr(module, "__file__", None) if module.__name__ == "__main__" else None
        return f"{file or module.__name__}:{name}"
    if is_environment(given):
        factory = _Copies(given)
    elif callable(given):
        factory = given
    else:
        raise RbiError(
            f"A {type(given).__name__} is neither a name, a Gymnasium environment, nor a class or "
            "function. Pass one of those; for SB3's VecEnv, pass the function that makes one of "
            "its environments."
        )
    reference = next((key for key, get in given_objects.items() if get() is factory), None)
    reference = reference or f"{IN_MEMORY}{secrets.token_hex(4)}:{_label(given)}"
    given_objects[reference] = lambda: factory
    return reference


def _label(given: Any) -> str:
    """Return the name under which the runs of an object are listed."""
    if isinstance(given, functools.partial):
        first = given.args[0] if given.args else given.keywords.get("id")
        name = first if isinstance(first, str) else _label(given.func)
    elif is_environment(given):
        inner = given.unwrapped
        default = getattr(inner, "metadata", {}).get("name", type(inner).__name__)
        name = getattr(getattr(inner, "spec", None), "id", default)
    else:
        name = getattr(given, "__name__", type(given).__name__)
    return re.sub(r"[^\w.-]+", "_", name).strip("_")


class _Copies:
    """A factory of copies of an environment, as it was when it was given."""

    def __init__(self, env: Any) -> None:
        try:
            self._original = _copy(env)
        except Exception as error:
            raise RbiError(
                f"Each actor needs its own copies of the environment {env}, but it can't be "
                f"pickled: {error}. Pass a function that makes it, such as `lambda: MyEnv(...)`."
            ) from error

    def __call__(self) -> Any:
        return _copy(self._original)


def _copy(original: Any) -> Any:
    """Return a copy that shares only classes and modules with the original.

    `copy.deepcopy` would share closures, such as a wrapper's lambda that reads the environment.
    A plain `cloudpickle.loads` would rewrite the methods of the classes that a notebook defines.
    """
    shared: dict[int, Any] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, type | ModuleType):
                return None
            shared[id(value)] = value
            return id(value)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return shared[key]

    Pickler(buffer := io.BytesIO()).dump(original)
    buffer.seek(0)
    return Unpickler(buffer).load()
