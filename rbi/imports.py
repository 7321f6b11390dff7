"""Import the classes and functions that the user names as `module:name` or `file.py:name`."""

import importlib
import importlib.util
import inspect
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from rbi.errors import RbiError, did_you_mean

importing: ContextVar[str | None] = ContextVar("importing", default=None)
"""The user's module or file that is being imported at this moment, if any."""
IN_MEMORY = "python@"
"""The start of the reference `python@TOKEN:name`, of an object that has no name to import it by."""
given_objects: dict[str, Callable[[], Any]] = {}
"""The objects that this process was given, by reference. Each is a function that returns it."""


class WrongArgumentsError(RbiError):
    """An environment, wrapper or encoder does not accept the arguments that the config gives it."""


def absolute_reference(reference: str) -> str:
    """Return the reference with its file's path made absolute, so that it works from anywhere."""
    source, _, name = reference.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if source.endswith(".py") else reference


def short_reference(reference: str) -> str:
    """Return the reference without its file's folder, or without its token.

    Runs are numbered and listed under this name, since the file may move, and an object gets a new
    token in each process.
    """
    source, _, name = reference.rpartition(":")
    if source.startswith(IN_MEMORY):
        return f"python:{name}"
    return f"{Path(source).name}:{name}" if source.endswith(".py") else reference


def is_in_memory(reference: str) -> bool:
    """Return whether a reference names an object of a notebook, or one that has no name."""
    return reference.startswith((IN_MEMORY, "__main__:"))


def is_defined(reference: str) -> bool:
    """Import a reference's source, and return whether `find_named` would find the object."""
    source, _, name = reference.rpartition(":")
    return reference in given_objects or (
        not source.startswith(IN_MEMORY) and hasattr(import_source(source), name)
    )


def find_named(reference: str, verb: str = "does not define", others: Iterable[str] = ()) -> Any:
    """Import and return the object that a reference names.

    If there is none, the error has this `verb`, and offers the nearest names, also of `others`.
    """
    source, _, name = reference.rpartition(":")
    if is_in_memory(reference):
        if reference in given_objects:
            return given_objects[reference]()
        if not is_defined(reference):
            raise RbiError(
                f"{short_reference(reference)} was given to rbi.train as an object, which this "
                "process does not have. Give it again from Python: rbi.train(algorithm, game, "
                "run_dir=RUN) resumes the run, and rbi.load_policy(RUN, game=game) loads its "
                "agent. For runs that commands can use too, define it at the top of a module."
            )
    if hasattr(module := import_source(source), name):
        return getattr(module, name)
    if reference in given_objects:
        return given_objects[reference]()
    raise RbiError(f"{source} {verb} {name!r}.{did_you_mean(name, [*dir(module), *others])}")


def require_fit(
    name: str, factory: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], key: str
) -> None:
    """Raise WrongArgumentsError unless `factory` can be called with these arguments.

    Checking before the call tells a wrong value of the config key `key`, which gets a message, from
    a TypeError within the user's code, which gets a traceback.
    """
    signature = inspect.signature(factory)
    if isinstance(factory, type):  # Gymnasium's generic base class hides a class's own signature.
        init = inspect.getattr_static(factory, "__init__")
        signature = inspect.signature((lambda self: None) if init is object.__init__ else init)
        args = (None, *args)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[len(args) :]) or "no arguments"
        raise WrongArgumentsError(
            f"{key} does not fit {name}: {error}. It takes {takes}."
        ) from error


def import_source(source: str) -> ModuleType:
    """Import a file by its path, or a module by its name."""
    token = importing.set(source)
    try:
        return _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    finally:
        importing.reset(token)


def _import_module(source: str) -> ModuleType:
    if not all(part.isidentifier() for part in source.split(".")):
        raise RbiError(f"{source!r} is neither a module's name nor a path that ends in .py.")
    # The `rbi` command, unlike `python`, does not look in the working directory by itself.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise RbiError(
            f"There is no module {source!r}. Install it, add its folder to PYTHONPATH, "
            "or name its file as path/to/file.py:name."
        ) from error


def _import_file(path: Path) -> ModuleType:
    """Import a file once, under a module name derived from its path.

    The running script is not imported a second time.
    """
    script = sys.modules["__main__"]
    if Path(getattr(script, "__file__", "")).resolve() == path:
        return script
    name = f"_rbi_user_{zlib.crc32(bytes(path))}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None:
        raise RbiError(f"There is no file {path}. Check the path before the colon.")
    sys.path.append(str(path.parent))  # Lets the file import its neighbours.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Cached bytecode would hide an edit that keeps the file's size, made within a second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module
